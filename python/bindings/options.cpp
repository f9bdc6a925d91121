// Options, for the net builder.
#include "core/config/prototxt.h"
#include "core/net/layer.h"
#include "python/bindings/bindings.h"

namespace mini::python {
namespace {

OptionValue value_of(const std::string& path, const nb::list& items) {
  OptionValue value = std::vector<int>();
  for (const nb::handle item : items) {
    OptionValue::Item& added = value.items.emplace_back();
    if (int64_t whole = 0; nb::try_cast(item, whole, false)) added.integer = whole;
    if (double real = 0; nb::try_cast(item, real)) added.real = real;
    if (nb::isinstance<nb::str>(item)) added.text = nb::cast<std::string>(item);
    if (nb::isinstance<Options>(item)) added.block = nb::cast<Options>(item);
    if (added.real || added.text || added.block) continue;
    throw Error(
        {.code = Code::config_invalid,
         .message = cat("the value does not fit the option ", path),
         .help = "give a number, a flag, a string, a dict for a block, or a list of these"});
  }
  return value;
}

}  // namespace

void bind_options(nb::module_& m) {
  nb::class_<Options>(m, "Options")
      .def_static("layer", &Options::layer)
      .def_static("solver", [] { return Options::solver(); })
      .def_static("parse_net", &Options::parse_net)
      .def_static("read_net",
                  [](const std::string& path) { return read_prototxt(Prototxt::net, path); })
      .def("set", [](Options& self, const std::string& path,
                     const nb::list& items) { self.set(path, value_of(path, items)); })
      .def("blank", [](const Options& self, const std::string& field) { return self.blank(field); })
      .def("fields", &Options::fields)
      .def("line", &Options::line);
  m.def("option_blocks", option_blocks);
  m.def("suggest",
        [](const std::string& word, const std::vector<std::string>& candidates,
           const std::string& otherwise) { return suggest(word, candidates, otherwise); });
}

}  // namespace mini::python
