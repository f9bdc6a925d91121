// Network and Trainer. The interpreter's lock is free while the engine works.
#include "python/bindings/bindings.h"

namespace mini::python {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using Strings = std::vector<std::string>;

template <class Work>
auto unlocked(const Work& work) {
  const nb::gil_scoped_release release;
  return work();
}

nb::dict dict_of(const ArrayViews& views) {
  nb::dict all;
  for (const auto& [name, view] : views) all[name.c_str()] = to_python(view);
  return all;
}

nb::dict dict_of(const Arrays& arrays) {
  ArrayViews views;
  for (const auto& [name, array] : arrays) views[name] = ArrayView::of(array);
  return dict_of(views);
}

auto dims_of(const NamedShapes& shapes) {
  std::vector<std::pair<std::string, std::vector<int64_t>>> all;
  for (const auto& [name, shape] : shapes) all.emplace_back(name, shape.dims());
  return all;
}

void bind_settings(nb::module_& m) {
  nb::enum_<DeviceChoice>(m, "Device")
      .value("auto", DeviceChoice::automatic)
      .value("cpu", DeviceChoice::cpu)
      .value("gpu", DeviceChoice::gpu);
  nb::enum_<Precision> precision(m, "Precision");
  for (const Precision each : {Precision::fp32, Precision::tf32, Precision::bf16, Precision::fp16})
    precision.value(name_of(each), each);
  nb::class_<Settings>(m, "Settings")
      .def("__init__", [](Settings* self) { new (self) Settings{.log = queue_for_python}; })
      .def_rw("device", &Settings::device)
      .def_rw("gpu", &Settings::gpu)
      .def_rw("debug", &Settings::debug)
      .def_rw("precision", &Settings::precision)
      .def_rw("deterministic", &Settings::deterministic)
      .def_rw("fuse", &Settings::fuse)
      .def_rw("tune", &Settings::tune)
      .def_rw("seed", &Settings::seed)
      .def_rw("memory_limit", &Settings::memory_limit)
      .def_rw("stages", &Settings::stages)
      .def_rw("level", &Settings::level)
      .def_rw("keep", &Settings::keep)
      .def_rw("allow", &Settings::allow)
      .def_rw("deny", &Settings::deny);
}

void bind_live_net(nb::module_& m) {
  nb::class_<LiveNet>(m, "LiveNet")
      .def("parameters", &LiveNet::parameters)
      .def("inputs", [](const LiveNet& self) { return dims_of(self.inputs()); })
      .def("shapes", [](const LiveNet& self) { return dims_of(self.blobs()); })
      .def("drawing", &LiveNet::drawing)
      .def("gpu", &LiveNet::gpu)
      .def("stream", [](const LiveNet& self) { return reinterpret_cast<uintptr_t>(self.stream()); })
      .def("read",
           [](const LiveNet& self, const std::string& name) {
             return to_python(ArrayView::of(unlocked([&] { return self.read(name); })));
           })
      .def("view",
           [](LiveNet& self, const std::string& name) {
             return to_python(unlocked([&] { return self.view(name); }));
           })
      .def("write", [](LiveNet& self, const std::string& name, nb::handle array) {
        const ArrayView view = view_of(name, array);
        unlocked([&] { self.write_from(name, view); });
      });
}

void bind_network(nb::module_& m) {
  nb::class_<Network, LiveNet>(m, "Network")
      .def(nb::init<const Options&, const Strings&, const Settings&>(), Unlocked())
      .def("forward",
           [](Network& self, const InputBatch& inputs) {
             return dict_of(unlocked([&] { return self.forward_from(inputs); }));
           })
      .def("prepare",
           [](const Network& self, const std::string& image, const std::string& input) {
             return to_python(ArrayView::of(unlocked([&] { return self.prepare(image, input); })));
           })
      .def("classes", &Network::classes)
      .def("save", &Network::save, Unlocked());
}

// `listener` has the methods must_stop, on_step and on_test.
void fit(Trainer& self, nb::handle data, const std::vector<nb::object>& test_data,
         nb::handle listener, std::optional<double> seconds_between_steps, int64_t max_skips,
         bool metrics) {
  Trainer::Fit how{.data = batches_from(data), .max_skips = max_skips, .metrics = metrics};
  for (const nb::object& each : test_data) how.test_data.push_back(batches_from(each));
  how.must_stop = [&] {
    return in_python([&] { return nb::cast<bool>(listener.attr("must_stop")()); });
  };
  how.on_test = [&](int number, const Arrays& results) {
    in_python([&] { listener.attr("on_test")(number, dict_of(results)); });
  };
  if (seconds_between_steps) {
    how.seconds_between_steps = *seconds_between_steps;
    how.on_step = [&](float loss) { in_python([&] { listener.attr("on_step")(loss); }); };
  }
  unlocked([&] { self.fit(how); });
}

void bind_trainer(nb::module_& m) {
  using Start = Trainer::Start;
  nb::class_<Start>(m, "Start")
      .def(nb::init<>())
      .def_rw("weights", &Start::weights)
      .def_rw("snapshot", &Start::snapshot)
      .def_rw("tests", &Start::tests)
      .def_rw("net", &Start::net)
      .def_rw("set", &Start::set)
      .def_rw("freeze", &Start::freeze)
      .def_rw("reinit_changed", &Start::reinit_changed);
  nb::class_<Trainer, LiveNet>(m, "Trainer")
      .def(nb::init<const std::string&, const Start&, const Settings&>(), Unlocked())
      .def(nb::init<const Options&, const Start&, const Settings&>(), Unlocked())
      .def("fit", fit, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg())
      .def("step", &Trainer::step_from, Unlocked())
      .def(
          "test",
          [](Trainer& self, nb::handle data, int number) {
            const Batches batches = batches_from(data);
            return dict_of(unlocked([&] { return self.test_from(batches, number); }));
          },
          nb::arg().none(), nb::arg())
      .def("test_inputs",
           [](const Trainer& self, int number) { return dims_of(self.test_inputs(number)); })
      .def("skip", &Trainer::skip, Unlocked())
      .def("save", &Trainer::save, Unlocked())
      .def("rate", &Trainer::rate, Unlocked())
      .def("iteration", &Trainer::iteration)
      .def("max_iter", &Trainer::max_iter)
      .def("iter_size", &Trainer::iter_size)
      .def("seed", &Trainer::seed);
}

}  // namespace

void bind_nets(nb::module_& m) {
  bind_settings(m);
  bind_live_net(m);
  bind_network(m);
  bind_trainer(m);
  m.def(
      "draw",
      [](const Options& net, bool trains, const Settings& settings) {
        return draw(net, trains ? Phase::train : Phase::test, settings);
      },
      Unlocked());
}

}  // namespace mini::python
