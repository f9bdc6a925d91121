// A kernel's window on a tensor. It checks every access, in debug and in release mode: a miss
// reads zero or drops the write, and is reported.
#pragma once

#include "core/base/fault.h"
#include "core/tensor/pack.h"
#include "core/tensor/tensor.h"

namespace mini {

template <class T, int Rank>
class View {
  using Stored = std::remove_const_t<T>;
  static_assert(Rank >= 1 && Rank <= (1 << Miss::kAxisBits));

 public:
  using Value = std::conditional_t<std::is_same_v<Stored, Bf16>, float, Stored>;

  // One element of a writable view, or nothing after a miss.
  class Element {
   public:
    MINI_KERNEL explicit Element(Stored* place) : place_(place) {}
    Element(const Element&) = default;
    MINI_KERNEL Stored* address() const { return place_; }
    MINI_KERNEL operator Value() const { return place_ ? static_cast<Value>(*place_) : Value{}; }
    MINI_KERNEL Element& operator=(Value value) {
      if (place_) *place_ = static_cast<Stored>(value);
      return *this;
    }
    // NOLINTNEXTLINE(*-self-assignment): assigns the value, so a = a is harmless
    MINI_KERNEL Element& operator=(const Element& other) {
      return *this = static_cast<Value>(other);
    }
    MINI_KERNEL Element& operator+=(Value value) {
      return *this = static_cast<Value>(*this) + value;
    }

   private:
    Stored* place_;
  };

  View() = default;
  View(const Tensor& tensor)
      : data_(tensor.data<T>()), miss_(tensor.reporter().slot), tag_(tensor.reporter().tag) {
    tensor.lay_out(Rank, dims_, strides_);
  }

  MINI_KERNEL int64_t dim(int axis) const { return dims_[axis]; }
  MINI_KERNEL const void* address() const { return data_; }

  // Indices are in Caffe's axis order. They may be floats, as labels are.
  template <class... Index>
  MINI_KERNEL auto operator()(Index... index) const {
    int64_t offset = 0;
    const bool inside = locate<1>(offset, index...);
    if constexpr (std::is_const_v<T>) {
      return inside ? static_cast<Value>(data_[offset]) : Value{};
    } else {
      return Element(inside ? data_ + offset : nullptr);
    }
  }

  // N elements along the last axis, for one check and one access. The view must be of a tensor
  // as_stored(), with its last size and the last index multiples of N.
  template <int N, class... Index>
  MINI_KERNEL Pack<N> load(Index... index) const {
    int64_t offset = 0;
    return locate<N>(offset, index...) ? load_pack<N>(data_ + offset) : Pack<N>{};
  }

  template <int N, class... Index>
  MINI_KERNEL void store(const Pack<N>& pack, Index... index) const {
    int64_t offset = 0;
    if (locate<N>(offset, index...)) store_pack(data_ + offset, pack);
  }

  // Launchers point a view at a register, and report once when the thread ends.
  MINI_KERNEL void report_to(uint64_t* slot) { miss_ = slot; }

 private:
  template <class Index>
  MINI_KERNEL static int64_t whole(Index index) {
    if constexpr (std::is_integral_v<Index>) {
      return static_cast<int64_t>(index);
    } else {
      const auto x = static_cast<float>(index);
      return x > -0x1p62F && x < 0x1p62F ? static_cast<int64_t>(x) : -Miss::kBias;  // NaN too
    }
  }

  template <int N, class... Index>
  MINI_KERNEL bool locate(int64_t& offset, Index... index) const {
    static_assert(sizeof...(Index) == Rank, "give one index for each axis of the view");
    const int64_t at[Rank] = {whole(index)...};
    bool inside = true;
    uint64_t sum = 0;  // unsigned: a wild index may wrap, and is then not used
    MINI_UNROLL
    for (int axis = 0; axis < Rank; ++axis) {
      inside &= holds<N>(axis, at[axis]);
      const int64_t stride = N > 1 && axis == Rank - 1 ? 1 : strides_[axis];
      sum += static_cast<uint64_t>(at[axis]) * static_cast<uint64_t>(stride);
    }
    offset = static_cast<int64_t>(sum);
    if (__builtin_expect(inside, 1)) return true;
    MINI_UNROLL
    for (int axis = Rank - 1; axis >= 0; --axis) {
      if (!holds<N>(axis, at[axis])) *miss_ = Miss::encode(tag_, axis, at[axis]);
    }
    return false;
  }

  template <int N>
  MINI_KERNEL bool holds(int axis, int64_t index) const {
    const int64_t starts =
        axis == Rank - 1 ? greater<int64_t>(dims_[axis] - N + 1, 0) : dims_[axis];
    return static_cast<uint64_t>(index) < static_cast<uint64_t>(starts);
  }

  T* data_ = nullptr;
  int64_t dims_[Rank] = {};
  int64_t strides_[Rank] = {};
  uint64_t* miss_ = nullptr;
  uint32_t tag_ = 0;
};

}  // namespace mini
