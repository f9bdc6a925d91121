#include "core/engine/batch_queue.h"

#include <algorithm>
#include <chrono>

#include "core/base/problems.h"
#include "core/base/text.h"

namespace mini {
namespace {

// The bytes from a view's lowest element to the end of its highest, counted from its first.
std::pair<int64_t, int64_t> reach_of(const ArrayView& view) {
  const std::vector<int64_t> strides = view.all_strides();
  int64_t low = 0;
  int64_t high = 1;
  for (int axis = 0; axis < view.shape.rank(); ++axis)
    (strides[axis] < 0 ? low : high) += (view.shape[axis] - 1) * strides[axis];
  return {low * size_of(view.element), high * size_of(view.element)};
}

// A GPU's array is kept as it lies, since only a plain copy can run beside the queued work.
int64_t bytes_to_keep(const ArrayView& view) {
  const auto [low, high] = reach_of(view);
  return view.gpu ? high - low : Format{view.shape}.bytes();
}

}  // namespace

// A fault is heard of up to kBatchSlots batches late, or with several ranks an iteration later
// still, and then its whole iteration is read again.
BatchQueue::BatchQueue(DeviceState& device_state, Batches batches, std::vector<std::string> blobs,
                       int64_t iter_size, Turn turn)
    : device_state_(device_state),
      batches_(std::move(batches)),
      blobs_(std::move(blobs)),
      most_kept_(2 * iter_size + kBatchSlots + 1),
      turn_(turn) {}

const InputBatch& BatchQueue::at(int64_t batch) {
  const Entry& entry = reach(batch);
  if (entry.failure) throw Error(*entry.failure);
  if (!entry.ended) return entry.batch;
  throw Error({.code = Code::usage,
               .message = cat("the data has ended after ", made_, " of its batches"),
               .help = "give more, or start again from the first"});
}

const InputBatch* BatchQueue::kept(int64_t batch) const {
  const int64_t place = batch - first_;
  return place >= 0 && place < std::ssize(entries_) ? &entries_[place].batch : nullptr;
}

void BatchQueue::forget_failure(int64_t batch) {
  if (kept(batch) != nullptr && entries_[batch - first_].failure) entries_.pop_back();
}

void BatchQueue::restart() {
  entries_.clear();
  made_ = 0;
}

BatchQueue::Entry& BatchQueue::reach(int64_t batch) {
  if (kept(batch) != nullptr) return entries_[batch - first_];
  if (batch > first_ && !entries_.empty() && (entries_.back().ended || entries_.back().failure))
    return entries_.back();
  if (batch != first_ + std::ssize(entries_)) {
    entries_.clear();
    first_ = batch;
  }
  Entry entry;
  if (entries_.size() == most_kept_) {
    entry.block = std::move(entries_.front().block);
    entries_.pop_front();
    ++first_;
  }
  try {
    take_next(entry);
  } catch (const std::exception&) {
    entry.failure = current_error();
    entry.batch.arrays.clear();
  }
  return entries_.emplace_back(std::move(entry));
}

void BatchQueue::take_next(Entry& entry) {
  for (int64_t rank = 0; rank < turn_.ranks && !entry.ended; ++rank) {
    const auto start = std::chrono::steady_clock::now();
    std::optional<InputBatch> made = batches_(made_);
    waited_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    entry.ended = !made;
    made_ += made ? 1 : 0;
    if (!made || rank != turn_.rank) continue;
    entry.batch = *std::move(made);
    require_inputs(device_state_.device(), blobs_, entry.batch.arrays);
    copy(entry.batch, entry.block);
    if (entry.batch.on_copied) std::exchange(entry.batch.on_copied, nullptr)();
  }
}

void BatchQueue::copy(InputBatch& batch, Block& block) {
  Device& device = device_state_.device();
  int64_t total = 0;
  for (const auto& [blob, view] : batch.arrays) total += round_up(bytes_to_keep(view), kAlignment);
  if (total > block.bytes) block = {device.allocate(total), total};

  std::byte* place = block.memory.get();
  for (auto& [blob, view] : batch.arrays) {
    const int64_t bytes = bytes_to_keep(view);
    ArrayView own{.data = place, .shape = view.shape, .gpu = device.gpu()};
    if (view.gpu) {
      const int64_t low = reach_of(view).first;
      device.send(place, static_cast<std::byte*>(view.data) + low, bytes);
      own = {place - low, view.shape, view.strides, view.element, view.gpu};
    } else if (device.gpu()) {
      if (bytes > pinned_.bytes) pinned_ = {device.allocate_pinned(bytes), bytes};
      pack_on_host(view, pinned_.memory.get());
      device.send(place, pinned_.memory.get(), bytes);
    } else {
      pack_on_host(view, place);
    }
    device.wait_for_sends();
    view = own;
    place += round_up(bytes, kAlignment);
  }
}

void require_inputs(const Device& device, const std::vector<std::string>& blobs,
                    const ArrayViews& given) {
  require_input_names(blobs, given);
  for (const auto& [name, view] : given) require_usable(device, view, name);
}

void require_input_names(const std::vector<std::string>& blobs, const ArrayViews& given) {
  for (const auto& [name, view] : given) {
    if (std::ranges::count(blobs, name) == 0) {
      throw Error({.code = Code::unknown_blob,
                   .message = cat("the net has no input \"", name, '"'),
                   .help = suggest(name, blobs,
                                   blobs.empty() ? "this net reads its own data"
                                                 : "its inputs are " + join(blobs)),
                   .blob = name});
    }
  }
  for (const std::string& name : blobs) {
    if (given.contains(name)) continue;
    throw Error({.code = Code::usage,
                 .message = cat("the input ", name, " is not given"),
                 .help = "give an array for each of " + join(blobs),
                 .blob = name});
  }
}

}  // namespace mini
