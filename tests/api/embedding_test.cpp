#include <gmock/gmock.h>
#include <mini.h>

#include "core/base/files.h"
#include "tests/support/datasets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Embedding);

void write_nets() {
  const std::string layers =
      "layer { name: 'x' type: 'Input' top: 'x' input_param { shape { dim: [2, 2] } } }\n"
      "layer { name: 'score' type: 'InnerProduct' bottom: 'x' top: 'score' inner_product_param { "
      "num_output: 2 } }\n";
  write_file("deploy.prototxt",
             layers + "layer { name: 'p' type: 'Softmax' bottom: 'score' top: 'p' }");
  write_file(
      "net.prototxt",
      layers +
          "layer { name: 'y' type: 'Input' top: 'y' input_param { shape { dim: 2 } } }\n"
          "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'y' top: 'loss' }");
  write_solver("base_lr: 0.5");
}

const Arrays kBatch = {{"x", {{3, 2}, {1, 0, 0, 1, 2, 0}}}, {"y", {{3}, {0, 1, 0}}}};

TEST_P(Embedding, AProgramTrainsFromMemorySavesAndPredicts) {
  write_nets();
  Trainer trainer("solver.prototxt", {}, settings());
  EXPECT_NEAR(trainer.step({kBatch}), std::log(2), 1e-6);
  while (trainer.iteration() < 30) trainer.step({kBatch});
  EXPECT_EQ(trainer.save(), "run_iter_30.solverstate");
  EXPECT_EQ(Trainer("solver.prototxt", {.snapshot = "auto"}, settings()).step({kBatch}),
            trainer.step({kBatch}));

  Network network("deploy.prototxt", {"run_iter_30.caffemodel"}, settings());
  EXPECT_THAT(network.forward({{"x", {{1, 2}, {0, 1}}}}).at("p").values,
              testing::Pointwise(testing::FloatNear(0.01), {0, 1}));
  EXPECT_EQ(network.forward({{"x", Array::zeros({5, 2})}}).at("p").shape, (Shape{5, 2}));
}

TEST_P(Embedding, ABadBatchThrowsAndChangesNothing) {
  write_nets();
  Trainer hurt("solver.prototxt", {}, settings());
  Trainer clean("solver.prototxt", {}, settings());
  EXPECT_EQ(hurt.step({kBatch}), clean.step({kBatch}));
  const auto with = [&](const std::string& blob, const Array& array) {
    Arrays batch = kBatch;
    batch[blob] = array;
    return error_from([&] { hurt.step({batch}); });
  };
  const Error label = with("y", {{3}, {0, 2, 0}});
  EXPECT_EQ(std::tuple(label.code, label.index, label.iteration),
            std::tuple(Code::label_out_of_range, std::vector<int64_t>{1}, 1));
  EXPECT_EQ(with("x", {{3, 2}, {1, 0, NAN, 1, 2, 0}}).message, "x holds NaN");
  EXPECT_EQ(with("x", Array::zeros({3, 5})).message,
            "score.0 would need the shape [2, 5], and it has [2, 2]");
  EXPECT_EQ(with("x", {{3, 2}, {1}}).message, "the input x has the shape [3, 2] and holds 1 value");
  EXPECT_EQ(with("z", {}).code, Code::unknown_blob);
  EXPECT_EQ(error_from([&] { hurt.step(); }).message, "iter_size is 1, and step() was given 0");
  for (int i = 0; i < 2; ++i) EXPECT_EQ(hurt.step({kBatch}), clean.step({kBatch}));

  Network network("deploy.prototxt", {}, settings());
  EXPECT_EQ(error_from([&] {
              network.forward({{"x", {{1, 2}, {NAN, 1}}}});
            }).code,
            Code::non_finite);
  EXPECT_EQ(network.forward({{"x", Array::zeros({1, 2})}}).at("p").values,
            (std::vector<float>{0.5, 0.5}));
}

TEST_P(Embedding, ATrainerOnADatasetCanSkipABadRecord) {
  write_job("");
  write_lmdb("train_lmdb", 40, [](int i) {
    return i == 5 ? Record{Array::zeros({1, 8, 8}), 9} : banded_image(i);
  });
  Trainer trainer("solver.prototxt", {}, settings());
  trainer.step();
  for (int again = 0; again < 2; ++again)
    EXPECT_EQ(error_from([&] { trainer.step(); }).record, "record005");
  trainer.skip();
  trainer.step();
  EXPECT_EQ(trainer.iteration(), 3);
}

}  // namespace
}  // namespace mini
