// Memory that a step needs only while it runs, and whose size only a library knows.
#pragma once

#include "core/device/device.h"

namespace mini {

class Workspace {
 public:
  explicit Workspace(Device& device) : device_(device) {}

  // A step run on its own starts at offset 0. In a graph, steps take turns round the pool, so that
  // small ones do not wait for each other.
  void begin_step(int64_t offset);
  std::byte* take(int64_t bytes);
  int64_t taken() const { return peak_ - start_; }

  // What is taken after a mark may be taken again once the work that uses it has been enqueued.
  int64_t mark() const { return cursor_; }
  void rewind(int64_t mark) { cursor_ = mark; }

  std::byte* data() const { return pool_.get(); }
  int64_t size() const { return size_; }

 private:
  Device& device_;
  Memory pool_;
  std::vector<Memory> outgrown_;  // the step that outgrew one may still be using it
  int64_t size_ = 0;
  int64_t start_ = 0;
  int64_t cursor_ = 0;
  int64_t peak_ = 0;
};

}  // namespace mini
