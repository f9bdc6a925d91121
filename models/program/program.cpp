// A program that builds a net, trains it from memory and reads its weight: see docs/embedding.md.
#include <mini.h>

#include <cstdio>

int main() {
  using mini::Options;
  Options net = Options::net();
  net.add("layer",
          Options::layer("in", "Input", {}, {"x", "y"}).add("input_param.shape.dim", {2, 1}));
  net.add("layer", Options::layer("fc", "InnerProduct", {"x"}, {"guess"})
                       .set("inner_product_param.num_output", 1));
  net.add("layer", Options::layer("loss", "EuclideanLoss", {"guess", "y"}, {"loss"}));

  mini::Trainer trainer("solver.prototxt", {.net = net});
  const mini::Arrays batch = {{"x", {{2, 1}, {-1, 1}}}, {"y", {{2, 1}, {-2, 2}}}};
  while (trainer.iteration() < 30) trainer.step({batch});
  std::printf("The weight is %.3f\n", trainer.read("fc.weight").values[0]);
}
