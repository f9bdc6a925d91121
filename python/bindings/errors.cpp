// Errors, warnings and the log, between C++ and Python.
#include <mutex>

#include "core/base/error_json.h"
#include "python/bindings/bindings.h"

namespace mini::python {
namespace {

std::mutex log_mutex;
std::vector<std::pair<std::string, std::optional<Report>>> log_lines;

nb::object from_package(const char* name) {
  return nb::module_::import_("minitrain.errors").attr(name);
}

// Names and keys are any bytes.
nb::bytes raw(const std::string& text) { return nb::bytes(text.data(), text.size()); }

nb::object python_cause(const Report& report) {
  try {
    if (report.cause) std::rethrow_exception(report.cause);
  } catch (const nb::python_error& exception) {
    return nb::borrow(exception.value());
  } catch (const std::exception&) {  // of another language
  }
  return nb::none();
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    std::string text = error.text();
    for (const Report& report : error.further) text += report.text();
    try {
      from_package("raise_error")(raw(to_json(error)), raw(text), python_cause(error));
    } catch (nb::python_error& raised) {
      raised.restore();
    }
  }
}

nb::list take_log() {
  decltype(log_lines) lines;
  {
    const std::lock_guard lock(log_mutex);
    lines.swap(log_lines);
  }
  nb::list all;
  for (const auto& [line, warning] : lines) {
    all.append(warning ? nb::make_tuple(raw(warning->text()), raw(to_json(Error(*warning))))
                       : nb::make_tuple(raw(line), nb::none()));
  }
  return all;
}

}  // namespace

void queue_for_python(std::string_view line, const Report* warning) {
  const std::lock_guard lock(log_mutex);
  log_lines.emplace_back(line, warning != nullptr ? std::optional(*warning) : std::nullopt);
}

void throw_as_error(const nb::python_error& exception, Code code) {
  Error error = error_from_json(nb::cast<std::string>(
      from_package("json_of")(exception.value(), std::string(name_of(code)))));
  if (!exception.matches(from_package("Refusal"))) error.cause = std::current_exception();
  throw std::move(error);
}

void bind_errors(nb::module_& m) {
  nb::register_exception_translator(raise_in_python);
  m.def("take_log", take_log);
}

}  // namespace mini::python
