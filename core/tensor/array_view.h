// Numbers that stay where their owner has them, as NumPy and DLPack describe them.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/tensor/array.h"

namespace mini {

enum class Element : uint8_t { f32, f64, fp16, bf16, i8, i16, i32, i64, u8, u16, u32, u64 };

int size_of(Element element);

struct ArrayView {
  void* data = nullptr;
  Shape shape;
  std::vector<int64_t> strides;  // in elements; none means row-major order
  Element element = Element::f32;
  std::optional<int> gpu;       // whose memory it is, if not the host's
  std::shared_ptr<void> owner;  // keeps the memory alive

  static ArrayView of(Array array);
  static ArrayView of(void* data, const Format& format);

  std::vector<int64_t> all_strides() const;
};

using ArrayViews = std::map<std::string, ArrayView>;  // by blob

struct InputBatch {
  ArrayViews arrays;

  // For errors. A row without a name goes by the batch's, and its own number.
  std::string name;
  std::vector<std::string> rows;

  // Called once the arrays have been copied, for a maker who wants to start on the next batch.
  std::function<void()> on_copied;
};

// Gives batch 0, 1, 2 and so on, or nothing after the last. It may overwrite the batch before.
using Batches = std::function<std::optional<InputBatch>(int64_t number)>;

}  // namespace mini
