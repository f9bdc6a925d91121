#include "core/engine/prefetcher.h"

#include <omp.h>

#include <algorithm>

#include "core/base/allowance.h"
#include "core/base/text.h"

namespace mini {

std::optional<Report> try_record(const Source& source, int64_t position,
                                 const std::function<void()>& read) {
  Report report;
  try {
    read();
    return std::nullopt;
  } catch (const Error& error) {
    report = error;
  } catch (const std::exception& error) {
    report = {.code = Code::record_invalid,
              .message = cat("the record cannot be read: ", error.what()),
              .help = "remove or replace the record"};
  }
  report.source = source.name();
  if (kind_of(report.code) == CodeKind::data)
    report.record = source.record_at(position);  // not the file's fault
  return report;
}

Prefetcher::Prefetcher(Device& device, std::shared_ptr<const Source> source, int64_t batch_size,
                       int64_t in_flight, Turn turn)
    : device_(device),
      source_(std::move(source)),
      batch_size_(batch_size),
      turn_(turn),
      rows_per_part_(source_->is_costly() ? 4 : batch_size),
      parts_(ceil_div(batch_size, rows_per_part_)),
      slots_(source_->prefetch + in_flight) {}

void Prefetcher::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  room_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
  stopping_ = false;
}

void Prefetcher::seek(int64_t batch) {
  stop();
  std::fill(slots_.begin(), slots_.end(), Slot{});
  oldest_held_ = batch;
  next_task_ = batch * parts_;
}

std::byte* Prefetcher::rows_of(int64_t batch) const {
  return ring_.get() + batch % std::ssize(slots_) * batch_size_ * source_->row_bytes();
}

Prefetcher::Batch Prefetcher::acquire(int64_t batch) {
  if (threads_.empty()) {
    const int64_t bytes = std::ssize(slots_) * batch_size_ * source_->row_bytes();
    if (!ring_ && !source_->varies()) ring_ = device_.allocate_pinned(bytes);
    const int enough = source_->is_costly() ? INT32_MAX : device_.kind() == DeviceKind::gpu ? 2 : 1;
    const int count = std::min(enough, omp_get_max_threads());
    for (int i = 0; i < count; ++i) threads_.emplace_back([this] { work(); });
  }
  std::unique_lock lock(mutex_);
  const Slot& slot = slot_of(batch);
  if (slot.parts_done < parts_) {
    const auto start = std::chrono::steady_clock::now();
    ready_.wait(lock, [&] { return slot.parts_done == parts_; });
    waited_ += std::chrono::steady_clock::now() - start;
  }
  if (slot.problem) throw Error(*slot.problem);
  return {source_->varies() ? slot.shaped.bytes.data() : rows_of(batch), slot.shaped.shapes};
}

void Prefetcher::release_before(int64_t batch) {
  {
    const std::lock_guard lock(mutex_);
    for (; oldest_held_ < batch; ++oldest_held_) slot_of(oldest_held_) = {};
  }
  parts_ > 1 ? room_.notify_all() : room_.notify_one();
}

void Prefetcher::work() {
  use_given_cores();
  std::unique_lock lock(mutex_);
  for (;;) {
    room_.wait(
        lock, [&] { return stopping_ || next_task_ / parts_ < oldest_held_ + std::ssize(slots_); });
    if (stopping_) return;
    const int64_t batch = next_task_ / parts_;
    int64_t row = next_task_++ % parts_ * rows_per_part_;
    lock.unlock();

    std::optional<Report> problem;
    ShapedRow shaped;
    for (const int64_t end = std::min(row + rows_per_part_, batch_size_); row < end && !problem;
         ++row) {
      const int64_t position = turn_.of(batch) * batch_size_ + row;
      problem = try_record(*source_, position, [&] {
        if (source_->varies()) {
          shaped = source_->read_shaped(position);
        } else {
          source_->read(position, rows_of(batch) + row * source_->row_bytes());
        }
      });
    }

    lock.lock();
    Slot& slot = slot_of(batch);
    slot.shaped = std::move(shaped);
    if (problem && (!slot.problem || row < slot.bad_row)) {
      slot.problem = std::move(problem);
      slot.bad_row = row;
    }
    if (++slot.parts_done == parts_) ready_.notify_one();
  }
}

}  // namespace mini
