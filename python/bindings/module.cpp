#include <omp.h>

#include "core/net/layer.h"
#include "python/bindings/bindings.h"
#include "tools/common/command_line.h"

NB_MODULE(_core, m) {
  using namespace mini::python;
  nb::set_leak_warnings(false);  // a forked child leaks on purpose
  m.attr("version") = MINI_VERSION;
  bind_errors(m);
  bind_arrays(m);
  bind_options(m);
  bind_nets(m);
  m.def("load_plugin", mini::load_plugin);
  m.def("run_tool", [](const std::vector<nb::bytes>& command) {
    mini::Words words;
    for (const nb::bytes& word : command) words.emplace_back(word.c_str(), word.size());
    const nb::gil_scoped_release release;
    return mini::run_tool(words.at(0), {words.begin() + 1, words.end()});
  });

  // A forked child has none of its parent's threads, and OpenMP would wait for them for ever.
  m.def("end_idle_threads", [] { omp_pause_resource_all(omp_pause_soft); });
  m.def("never_free", [](nb::handle object) { object.inc_ref(); });
}
