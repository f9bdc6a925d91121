// A tensor is memory that someone else owns, and how to read it. Kernels take it as a View.
#pragma once

#include "core/tensor/format.h"

namespace mini {

enum class DeviceKind : uint8_t { cpu, gpu };

class Tensor {
 public:
  // Where this tensor's views report an access outside it, and under which name.
  struct Reporter {
    uint64_t* slot = nullptr;
    uint32_t tag = 0;
  };

  Tensor() = default;
  Tensor(void* data, Format format, DeviceKind device, Reporter reporter, bool wanted = true)
      : data_(data),
        format_(std::move(format)),
        device_(device),
        reporter_(reporter),
        wanted_(wanted) {}

  explicit operator bool() const { return data_ != nullptr; }
  const Format& format() const { return format_; }
  const Shape& shape() const { return format_.shape; }
  Type type() const { return format_.type; }
  Layout layout() const { return format_.layout; }
  DeviceKind device() const { return device_; }
  Reporter reporter() const { return reporter_; }
  int64_t dim(int axis) const { return shape()[axis < 0 ? axis + shape().rank() : axis]; }
  int64_t count() const { return shape().count(); }

  // False for an output that nothing will read: the layer may leave it unwritten.
  bool wanted() const { return wanted_; }

  // Unchecked access, for those who launch their own kernels.
  void* raw() const { return data_; }
  template <class T>
  T* data() const {
    require_type(type_of<T>());
    return static_cast<T*>(data_);
  }

  // The same elements under another shape, in Caffe's order. One size may be -1.
  Tensor reshaped(const Shape& shape) const;

  // The same, in the order of memory: for channels-last, as_stored({-1, C}) has a pixel a row.
  Tensor as_stored(const Shape& shape) const;

  // These throw layer-invalid.
  void require_type(Type type) const;
  void require_like(const Tensor& other) const;  // as many elements, in the same order
  void require_small() const;                    // size-overflow from 2^31 elements on
  void lay_out(int rank, int64_t* dims, int64_t* strides) const;

 private:
  void* data_ = nullptr;
  Format format_;
  DeviceKind device_ = DeviceKind::cpu;
  Reporter reporter_;
  bool wanted_ = true;
};

}  // namespace mini
