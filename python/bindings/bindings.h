// What the parts of the module minitrain._core share. The package around it is the Python API.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/api/embedding.h"
#include "core/base/text.h"

namespace mini::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& m);
void bind_errors(nb::module_& m);
void bind_options(nb::module_& m);
void bind_nets(nb::module_& m);

ArrayView view_of(const std::string& name, nb::handle array);
nb::object to_python(const ArrayView& view);  // NumPy's array, or on a GPU one for DLPack

// A reference that any thread may copy and drop.
using Shared = std::shared_ptr<nb::object>;
Shared shared(nb::object object);

[[noreturn]] void throw_as_error(const nb::python_error& exception, Code code);

// Takes the interpreter's lock for `work`, and throws an exception in it as an Error.
template <class Work>
auto in_python(const Work& work, Code code = Code::exception) {
  const nb::gil_scoped_acquire lock;
  try {
    return work();
  } catch (const nb::python_error& exception) {
    throw_as_error(exception, code);
  }
}

Batches batches_from(nb::handle function);  // empty for None

// The engine's lines wait until Python asks for them, so that no thread of ours needs the lock.
void queue_for_python(std::string_view line, const Report* warning);

}  // namespace mini::python
