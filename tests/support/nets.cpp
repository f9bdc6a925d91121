#include "tests/support/nets.h"

#include <cstdio>

#include "core/base/files.h"
#include "core/config/prototxt.h"
#include "core/train/run_training.h"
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

Arrays unfused_on_cpu(const std::string& net) {
  return SeededNet(net, {.device = DeviceChoice::cpu,
                         .precision = Precision::fp32,
                         .deterministic = true,
                         .fuse = false})
      .run();
}

double worst_difference(const Arrays& found, const Arrays& expected, std::string* where) {
  const auto size = [](const Array& a, const Array* b) {
    double squares = 0;
    for (size_t i = 0; i < a.values.size(); ++i)
      squares += std::pow(a.values[i] - (b != nullptr ? b->values[i] : 0), 2);
    return std::sqrt(squares / static_cast<double>(a.values.size()));
  };
  double largest = 0;
  for (const auto& [name, array] : expected)
    largest = std::max(largest, name.ends_with(".diff") ? size(array, nullptr) : 0);

  double worst = 0;
  for (const auto& [name, array] : expected) {
    const double least = name.ends_with(".diff") ? largest / 30 : 1e-2;
    const double difference = size(array, &found.at(name)) / std::max(size(array, nullptr), least);
    if (difference <= worst) continue;
    worst = std::isnan(difference) ? INFINITY : difference;
    *where = name;
  }
  return worst;
}

void train(const Settings& settings, const std::string& snapshot,
           const std::vector<std::string>& weights) {
  Solver solver({.solver = "solver.prototxt",
                 .weights = weights,
                 .snapshot = snapshot,
                 .settings = settings});
  run_training(solver);
}

Array weights_in(const std::string& path) {
  Model model(read_prototxt(Prototxt::net, "net.prototxt"), {{Phase::train}}, {path},
              {.device = DeviceChoice::cpu});
  model.start();
  std::vector<float> all;
  for (size_t id = 0; id < model.net().params.size(); ++id) {
    const Array one =
        model.device_state().read(model.keyed().keys[id], model.net().params[id].format);
    all.insert(all.end(), one.values.begin(), one.values.end());
  }
  return {{std::ssize(all)}, all};
}

void replace_in(const std::string& path, const std::string& from, const std::string& to) {
  std::string text = read_file(path, "file");
  write_file(path, text.replace(text.rfind(from), from.size(), to));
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

std::string problems_in(const std::string& layers) {
  return error_text([&] { net_from(kInput + layers); });
}

}  // namespace mini
