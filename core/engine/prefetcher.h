// Reads batches ahead, on its own threads, into a ring of pinned buffers.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "core/base/error.h"
#include "core/base/turn.h"
#include "core/data/source.h"
#include "core/device/device.h"

namespace mini {

class Prefetcher {
 public:
  // The reader may hold `in_flight` batches at once. Nothing is read until it asks for the first.
  Prefetcher(Device& device, std::shared_ptr<const Source> source, int64_t batch_size,
             int64_t in_flight, Turn turn = {});
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() { stop(); }

  void seek(int64_t batch);

  // Batches are asked for in order. A bad record is thrown here, by the batch that holds it,
  // however long ago it was read.
  struct Batch {
    const std::byte* rows;
    std::vector<Shape> shapes;  // of its record, if the source varies
  };
  Batch acquire(int64_t batch);
  void release_before(int64_t batch);

  double seconds_waited() const { return waited_.count(); }  // in acquire()

 private:
  struct Slot {
    int64_t parts_done = 0;
    int64_t bad_row = 0;
    std::optional<Report> problem;
    ShapedRow shaped;  // in place of the ring, if the source varies
  };

  void work();
  void stop();
  std::byte* rows_of(int64_t batch) const;
  Slot& slot_of(int64_t batch) { return slots_[batch % std::ssize(slots_)]; }

  Device& device_;
  std::shared_ptr<const Source> source_;
  int64_t batch_size_;
  Turn turn_;
  int64_t rows_per_part_;  // a part is one thread's task
  int64_t parts_;
  Memory ring_;
  std::vector<std::thread> threads_;
  std::chrono::duration<double> waited_{};

  std::mutex mutex_;  // guards what follows
  std::condition_variable room_;
  std::condition_variable ready_;
  std::vector<Slot> slots_;
  int64_t oldest_held_ = 0;
  int64_t next_task_ = 0;
  bool stopping_ = false;
};

// Calls `read`, and names the source and the record in whatever goes wrong.
std::optional<Report> try_record(const Source& source, int64_t position,
                                 const std::function<void()>& read);

}  // namespace mini
