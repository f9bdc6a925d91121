// Arrays, both ways, without a copy.
#include "python/bindings/bindings.h"

namespace mini::python {
namespace {

std::optional<Element> element_of(nb::dlpack::dtype type) {
  using Kind = nb::dlpack::dtype_code;
  static const std::map<std::pair<Kind, int>, Element> kElements = {
      {{Kind::Float, 16}, Element::fp16}, {{Kind::Float, 32}, Element::f32},
      {{Kind::Float, 64}, Element::f64},  {{Kind::Bfloat, 16}, Element::bf16},
      {{Kind::Int, 8}, Element::i8},      {{Kind::Int, 16}, Element::i16},
      {{Kind::Int, 32}, Element::i32},    {{Kind::Int, 64}, Element::i64},
      {{Kind::UInt, 8}, Element::u8},     {{Kind::UInt, 16}, Element::u16},
      {{Kind::UInt, 32}, Element::u32},   {{Kind::UInt, 64}, Element::u64},
      {{Kind::Bool, 8}, Element::u8}};
  const auto found = kElements.find({static_cast<Kind>(type.code), type.bits});
  return found == kElements.end() || type.lanes != 1 ? std::nullopt : std::optional(found->second);
}

template <class Framework>
nb::object wrapped(const ArrayView& view) {
  const std::vector<size_t> shape(view.shape.dims().begin(), view.shape.dims().end());
  const nb::capsule owner(new std::shared_ptr<void>(view.owner), [](void* held) noexcept {
    delete static_cast<std::shared_ptr<void>*>(held);
  });
  return nb::ndarray<Framework>(view.data, shape.size(), shape.data(), owner,
                                view.all_strides().data(), nb::dtype<float>(),
                                view.gpu ? nb::device::cuda::value : nb::device::cpu::value,
                                view.gpu.value_or(0))
      .cast(nb::rv_policy::reference);
}

}  // namespace

ArrayView view_of(const std::string& name, nb::handle array) {
  const auto held = std::make_shared<nb::ndarray<nb::ro>>();
  const std::optional<Element> element = nb::try_cast(array, *held, false) && held->is_valid()
                                             ? element_of(held->dtype())
                                             : std::nullopt;
  if (!element) {
    throw Error({.code = Code::usage,
                 .message = cat("the array for ", name, " does not hold real numbers"),
                 .help = "give floats, integers or booleans",
                 .blob = name});
  }
  ArrayView view{.data = const_cast<void*>(held->data()), .element = *element, .owner = held};
  view.shape = Shape(std::vector<int64_t>(held->shape_ptr(), held->shape_ptr() + held->ndim()));
  view.strides.assign(held->stride_ptr(), held->stride_ptr() + held->ndim());
  const int place = held->device_type();
  if (place == nb::device::cuda::value || place == nb::device::cuda_managed::value)
    view.gpu = held->device_id();
  if (view.gpu || place == nb::device::cpu::value || place == nb::device::cuda_host::value)
    return view;
  throw Error({.code = Code::wrong_device,
               .message = cat("the array for ", name, " is neither on the host nor on a CUDA GPU"),
               .help = "move it to the host",
               .blob = name});
}

nb::object to_python(const ArrayView& view) {
  MINI_CHECK(view.element == Element::f32);
  return view.gpu ? wrapped<nb::array_api>(view) : wrapped<nb::numpy>(view);
}

Shared shared(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            const nb::gil_scoped_acquire lock;
            if (!lock) held->release();  // the interpreter has gone
            delete held;
          }};
}

Batches batches_from(nb::handle function) {
  if (function.is_none()) return nullptr;
  return [held = shared(nb::borrow(function))](int64_t number) {
    return in_python([&] { return nb::cast<std::optional<InputBatch>>((*held)(number)); });
  };
}

void bind_arrays(nb::module_& m) {
  nb::class_<InputBatch>(m, "Batch")
      .def("__init__",
           [](InputBatch* self, const std::map<std::string, nb::object>& arrays,
              const std::string& name, const std::vector<std::string>& rows) {
             InputBatch batch{.name = name, .rows = rows};
             for (const auto& [blob, array] : arrays) batch.arrays[blob] = view_of(blob, array);
             new (self) InputBatch(std::move(batch));
           })
      .def("when_copied", [](InputBatch& self, nb::callable function) {
        self.on_copied = [held = shared(std::move(function))] { in_python([&] { (*held)(); }); };
      });
}

}  // namespace mini::python
