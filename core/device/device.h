// Memory, one queue of work, and the few operations that belong to a library.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "core/device/attention.h"
#include "core/device/collective.h"
#include "core/device/convolution.h"
#include "core/net/run.h"

namespace mini {

using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

struct Numerics {
  bool tf32 = false;
  bool deterministic = false;
  bool tune = true;      // time a library's candidates instead of taking its first guess
  bool passing = false;  // the shapes may not come again, and are not worth compiling a kernel for
};

// A place in the queue.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record() = 0;
  virtual void wait() = 0;
};

// Captured work, launched as one.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void launch() = 0;
  virtual bool empty() const = 0;
};

class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  // While the result lives, this thread's work goes to this device, whichever it used before.
  virtual std::shared_ptr<void> enter() const { return nullptr; }

  virtual DeviceKind kind() const = 0;
  virtual std::optional<int> gpu() const { return {}; }  // its number
  virtual std::string name() const = 0;
  virtual std::string versions() const { return ""; }
  virtual std::string shared_versions() const { return ""; }  // those that ranks must have alike
  virtual bool has_tf32() const { return false; }
  virtual int64_t free_bytes() const = 0;

  Memory allocate(int64_t bytes);  // throws out-of-memory; any thread may free the result
  virtual Memory allocate_pinned(int64_t bytes) = 0;
  void limit_to(int64_t bytes) { limit_ = bytes; }
  int64_t allowance() const { return limit_ - used_; }
  int64_t peak_bytes() const { return peak_; }
  bool holds(const void* data, int64_t bytes) const;  // inside one of our allocations

  // Where the pointer leads if kernels on this device cannot follow it, else "".
  virtual std::string foreign_home(const void* /*pointer*/) const { return ""; }

  // In any direction, after the queued work. Returns when the copy is done.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;

  // From pinned memory or the device's own, beside the queued work. Work that is queued later waits
  // for it.
  virtual void send(void* to, const void* from, int64_t bytes) = 0;
  virtual void* sending_stream() const { return nullptr; }
  virtual void wait_for_sends() {}

  virtual void set(void* data, uint8_t byte, int64_t bytes) = 0;
  virtual void wait() = 0;                // throws device-fault
  virtual void wait_for_strays() {}       // for work that a custom layer gave to a default stream
  virtual void check_launches() const {}  // throws if one was refused, without waiting
  virtual std::unique_ptr<Event> make_event() = 0;
  virtual void* stream() const { return nullptr; }

  // Calls enqueue(i) for each i, and records that work to follow only the work of after[i].
  // Returns null, having called nothing, on a device without graphs.
  virtual std::unique_ptr<Graph> capture(const std::vector<std::vector<int>>& /*after*/,
                                         const std::function<void(int)>& /*enqueue*/) {
    return nullptr;
  }

  // Runs what `enqueue` gives, but first holds each launch back and looks at its arguments. Throws
  // wrong-device or not-replayable.
  virtual void vet(const std::function<void()>& enqueue) { enqueue(); }

  // Under a sanitizer, all of the arena but these tensors is closed while the result lives.
  virtual bool is_sanitized() const = 0;
  virtual std::shared_ptr<void> confine(std::span<std::byte> arena,
                                        const std::vector<Tensor>& open) = 0;

  // Where the device has a library for collectives: what tells this card from all others, and that
  // library connected to the other ranks'.
  virtual std::string collective_address() const { return ""; }
  virtual std::unique_ptr<Collective> connect(Ranks& /*ranks*/) { return nullptr; }

  // Names the work that is enqueued while the result lives, for profilers.
  virtual std::shared_ptr<void> name_work(const std::string& /*name*/) { return nullptr; }

  // For steps whose constants are a formula's Kernel. Preparing many at once is only quicker.
  virtual void prepare(const std::vector<const Step*>& /*steps*/) {}
  virtual void compute(const StepContext& context) = 0;

  virtual void convolve(const Convolution& convolution, Run& run) = 0;
  virtual void multiply(const Product& product, Run& run) = 0;

  // The first says whether a library has both directions of it, and only then is the second called.
  virtual bool can_attend(const Attending& /*attending*/, Run& /*run*/) { return false; }
  virtual void attend(const Attending& /*attending*/, Run& /*run*/) {}

  virtual void scatter_add(const Tensor& out, const Tensor& indices, const Tensor& rows,
                           Run& run) = 0;

  Numerics numerics;

 protected:
  virtual std::byte* obtain(int64_t bytes) = 0;  // null if there is no room
  virtual void release(std::byte* data) = 0;

 private:
  mutable std::mutex mutex_;
  std::map<const std::byte*, int64_t> allocations_;
  int64_t limit_ = INT64_MAX;
  std::atomic<int64_t> used_ = 0;
  int64_t peak_ = 0;
};

// What cuda/ offers, if this build has it.
struct GpuBackend {
  int (*count)();  // throws no-device or version-mismatch
  std::unique_ptr<Device> (*open)(int ordinal);
};
GpuBackend& gpu_backend();

}  // namespace mini
