#include "tests/support/nets.h"

#include <cstdio>

#include "core/base/files.h"
#include "core/config/prototxt.h"
#include "core/train/solver.h"
#include "tests/support/support.h"

namespace mini {

Net net_from(const std::string& prototxt, Phase phase) {
  return Net::build(parse_prototxt(Prototxt::net, prototxt, "net.prototxt"), {{phase}});
}

Plan plan_from(const Net& net, PlanRequest request) {
  request.param_keys = Parameters().add(net);
  return make_plan(net, request);
}

Arrays forward(const std::string& layer, const std::vector<Array>& bottoms,
               const Settings& settings, int tops) {
  std::vector<Shape> shapes;
  Arrays inputs;
  for (const Array& bottom : bottoms) {
    inputs[cat('x', shapes.size())] = bottom;
    shapes.push_back(bottom.shape);
  }
  Model model(parse_prototxt(Prototxt::net, net_around(layer, shapes, tops), "net.prototxt"),
              {{Phase::train}}, {}, settings);
  model.start();
  return model.evaluate(inputs);
}

void train(const Settings& settings, const std::string& snapshot,
           const std::vector<std::string>& weights) {
  Solver(
      {.solver = "solver.prototxt", .weights = weights, .snapshot = snapshot, .settings = settings})
      .solve();
}

std::string take_snapshot(const std::string& stem) {
  std::string both;
  for (const char* ending : {".caffemodel", ".solverstate"}) {
    both += read_file(stem + ending, "snapshot");
    std::remove((stem + ending).c_str());
  }
  return both;
}

void load_test_plugins() {
  for (const char* name : {"planted", "host_gather", "focal_loss"}) load_plugin(plugin_path(name));
}

}  // namespace mini
