// A kernel's window on a tensor. It checks every access, in debug and in release mode: a miss
// reads zero or drops the write, and is reported.
#pragma once

#include "core/base/miss.h"
#include "core/tensor/pack.h"
#include "core/tensor/tensor.h"

namespace mini {

namespace detail {

// Built-in layers do not pay for the audit's search for races, except in the sanitizers' build.
#if !MINI_BUILT_IN || defined(__SANITIZE_ADDRESS__)
constexpr bool kWatchable = true;
#else
constexpr bool kWatchable = false;
#endif

void note_touch(const void* place, bool write, float value);

template <class Value>
MINI_KERNEL void touch([[maybe_unused]] uint32_t tag, [[maybe_unused]] const void* place,
                       [[maybe_unused]] bool write, [[maybe_unused]] const Value& value) {
#ifndef __CUDA_ARCH__
  if constexpr (kWatchable && std::is_arithmetic_v<Value>) {
    if ((tag & Miss::kWatched) != 0) note_touch(place, write, static_cast<float>(value));
  }
#endif
}

// Follows each view's pointer, so that a launcher finds the views however a kernel nests them.
inline constexpr uint64_t kViewMark = 0xc3a5'7e1d'96b4'f2d9;

}  // namespace detail

template <class T, int Rank, class Size = int64_t>
class View {
  using Stored = std::remove_const_t<T>;
  using Unsigned = std::make_unsigned_t<Size>;
  static_assert(Rank >= 1 && Rank <= Miss::kAnyAxis);

 public:
  static constexpr bool kAnyReal = std::is_same_v<Stored, Real>;
  using Value = std::conditional_t<kAnyReal || is_narrow(type_of<T>()), float, Stored>;

  // One element of a writable view, or nothing after a miss.
  class Element {
   public:
    MINI_KERNEL Element(Stored* place, uint32_t tag, Type type)
        : place_(place), tag_(tag), type_(type) {}
    Element(const Element&) = default;
    MINI_KERNEL Stored* address() const { return place_; }
    MINI_KERNEL operator Value() const {
      if (!place_) return Value{};
      const Value value = read(place_, type_, true);
      detail::touch(tag_, place_, false, value);
      return value;
    }
    MINI_KERNEL Element& operator=(Value value) {
      if (place_) {
        detail::touch(tag_, place_, true, value);
        if constexpr (kAnyReal) {
          detail::store_reals(place_, type_, Pack<1>{{value}});
        } else {
          *place_ = static_cast<Stored>(value);
        }
      }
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
    uint32_t tag_;
    Type type_;
  };

  View() = default;
  View(const Tensor& tensor)
      : data_(static_cast<T*>(tensor.raw())),
        miss_(tensor.reporter().slot),
        tag_(tensor.reporter().tag),
        type_(tensor.type()) {
    if (!kAnyReal || !is_real(type_)) tensor.require_type(kAnyReal ? Type::f32 : type_of<T>());
    int64_t dims[Rank];
    int64_t strides[Rank];
    tensor.lay_out(Rank, dims, strides);
    if (sizeof(Size) < sizeof(int64_t)) tensor.require_small();
    for (int axis = 0; axis < Rank; ++axis) {
      dims_[axis] = static_cast<Size>(dims[axis]);
      strides_[axis] = static_cast<Size>(strides[axis]);
    }
  }

  MINI_KERNEL Size dim(int axis) const { return dims_[axis]; }
  MINI_KERNEL Type type() const { return type_; }
  MINI_KERNEL const void* address() const { return data_; }

  // Indices are in Caffe's axis order. They may be floats, as labels are.
  template <class... Index>
  MINI_KERNEL auto operator()(Index... index) const {
    Unsigned offset = 0;
    const bool inside = locate<1>(true, offset, index...);
    if constexpr (std::is_const_v<T>) {
      const Value value = read(at(offset), type_, inside);
      if (inside) detail::touch(tag_, at(offset), false, value);
      return value;
    } else {
      return Element(inside ? at(offset) : nullptr, tag_, type_);
    }
  }

  // N elements along the last axis, for one check and one access. The view must be of a tensor
  // as_stored(), with its last size and the last index multiples of N.
  template <int N, class... Index>
  MINI_KERNEL Pack<N> load(Index... index) const {
    return load_if<N>(true, index...);
  }

  // Zeros, and no miss, unless `wanted`: for padding, without a branch.
  template <int N, class... Index>
  MINI_KERNEL Pack<N> load_if(bool wanted, Index... index) const {
    Unsigned offset = 0;
    const bool inside = locate<N>(wanted, offset, index...);
    Pack<N> pack;
    if constexpr (kAnyReal) {
      pack = detail::load_reals<N>(at(offset), type_, inside);
    } else {
      pack = load_pack<N>(at(offset), inside);
    }
    if (inside) touch(offset, false, pack);
    return pack;
  }

  template <int N, class... Index>
  MINI_KERNEL void store(const Pack<N>& pack, Index... index) const {
    Unsigned offset = 0;
    if (!locate<N>(true, offset, index...)) return;
    touch(offset, true, pack);
    if constexpr (kAnyReal) {
      detail::store_reals(at(offset), type_, pack);
    } else {
      store_pack(at(offset), pack);
    }
  }

  // Launchers point a view at a register, and report once when the thread ends.
  MINI_KERNEL void report_to(uint64_t* slot) { miss_ = slot; }

 private:
  MINI_KERNEL T* at(Unsigned offset) const {
    return data_ + (kAnyReal && type_ == Type::f32 ? 2 * offset : offset);
  }

  MINI_KERNEL static Value read(const Stored* place, [[maybe_unused]] Type type, bool present) {
    if constexpr (kAnyReal) {
      return detail::load_reals<1>(place, type, present)[0];
    } else {
      Stored stored{};
      if (present) stored = *place;
      return static_cast<Value>(stored);
    }
  }

  template <int N>
  MINI_KERNEL void touch(Unsigned offset, bool write, const Pack<N>& pack) const {
    for (int k = 0; k < N; ++k) detail::touch(tag_, at(offset + k), write, pack[k]);
  }

  template <class Index>
  MINI_KERNEL static int64_t whole(Index index) {
    if constexpr (std::is_integral_v<Index>) {
      return static_cast<int64_t>(index);
    } else {
      const auto x = static_cast<float>(index);
      return x > -0x1p34F && x < 0x1p34F ? static_cast<int64_t>(x) : -Miss::kHuge;  // NaN too
    }
  }

  // On a GPU this compiles without a branch, so that a thread can have several loads in flight.
  template <int N, class... Index>
  MINI_KERNEL bool locate(bool wanted, Unsigned& offset, Index... index) const {
    static_assert(sizeof...(Index) == Rank, "give one index for each axis of the view");
    constexpr bool kTellsWhere = sizeof(Size) == sizeof(int64_t);
    const Unsigned given[Rank] = {static_cast<Unsigned>(whole(index))...};  // a wild one may wrap
    bool inside = true;
    uint64_t miss = Miss::encode(tag_, Miss::kAnyAxis, 0);
    MINI_UNROLL
    for (int axis = Rank - 1; axis >= 0; --axis) {
      const bool last = axis == Rank - 1;
      const bool held =
          given[axis] < static_cast<Unsigned>(last && N > 1 ? greater<Size>(dims_[axis] - N + 1, 0)
                                                            : dims_[axis]);
      if (kTellsWhere & !held) miss = Miss::encode(tag_, axis, static_cast<int64_t>(given[axis]));
      inside &= held;
      offset += given[axis] * static_cast<Unsigned>(last && N > 1 ? 1 : strides_[axis]);
    }
    if (wanted & !inside) Miss::note(miss_, miss);
#ifndef __CUDA_ARCH__
    if (!inside) offset = 0;  // even an unused pointer must not be wild
#endif
    return wanted & inside;
  }

  T* data_ = nullptr;
  uint64_t mark_ = detail::kViewMark;
  Size dims_[Rank] = {};
  Size strides_[Rank] = {};
  uint64_t* miss_ = nullptr;
  uint32_t tag_ = 0;
  Type type_ = Type::f32;
};

// For tuned kernels, which 64-bit checks would bind by arithmetic and not by memory. It takes fewer
// than 2^31 elements and int indices, and reports that it missed but not where.
template <class T, int Rank>
using View32 = View<T, Rank, int32_t>;

}  // namespace mini
