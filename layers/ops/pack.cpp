// From a view of any element type and strides to plain floats.
#include "core/tensor/array_view.h"
#include "layers/built_in.h"

namespace mini {
namespace {

struct ReadStrided {
  static constexpr int kAxes = 8;

  const void* data;
  Element element;
  int rank = 0;
  int64_t dims[kAxes] = {};  // from the fastest axis to the slowest
  int64_t strides[kAxes] = {};

  template <class T>
  MINI_KERNEL float read(int64_t offset) const {
    return static_cast<float>(static_cast<const T*>(data)[offset]);
  }

  MINI_KERNEL float operator()(Offset at) const {
    int64_t offset = 0;
    int64_t rest = at.value;
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t outer = axis + 1 < rank ? quotient(rest, dims[axis]) : 0;
      offset += (rest - outer * dims[axis]) * strides[axis];
      rest = outer;
    }
    switch (element) {
      case Element::f64: return read<double>(offset);
      case Element::fp16: return read<Fp16>(offset);
      case Element::bf16: return read<Bf16>(offset);
      case Element::i8: return read<int8_t>(offset);
      case Element::i16: return read<int16_t>(offset);
      case Element::i32: return read<int32_t>(offset);
      case Element::i64: return read<int64_t>(offset);
      case Element::u8: return read<uint8_t>(offset);
      case Element::u16: return read<uint16_t>(offset);
      case Element::u32: return read<uint32_t>(offset);
      case Element::u64: return read<uint64_t>(offset);
      default: return read<float>(offset);
    }
  }
};

struct ReadFloats {
  const float* data;

  MINI_KERNEL float operator()(Offset at) const { return data[at.value]; }
};

// Neighbouring axes that memory runs through evenly count as one.
void pack(Run& r) {
  const auto& view = r.context().constants<ArrayView>();
  const std::vector<int64_t> strides = view.all_strides();
  ReadStrided from{view.data, view.element};
  for (int axis = view.shape.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1) continue;
    const int last = from.rank - 1;
    if (last >= 0 && from.dims[last] * from.strides[last] == strides[axis]) {
      from.dims[last] *= view.shape[axis];
      continue;
    }
    if (from.rank == ReadStrided::kAxes) {
      throw Error({.code = Code::size_overflow,
                   .message = cat("the array has more than ", ReadStrided::kAxes,
                                  " axes that are out of order in memory"),
                   .help = "make it contiguous"});
    }
    from.dims[from.rank] = view.shape[axis];
    from.strides[from.rank++] = strides[axis];
  }
  if (view.element == Element::f32 && from.rank == 1 && from.strides[0] == 1)
    return r.map(r.top(0), ReadFloats{static_cast<const float*>(view.data)});
  r.map(r.top(0), from);
}

MINI_REGISTER_OP("pack", pack);

}  // namespace
}  // namespace mini
