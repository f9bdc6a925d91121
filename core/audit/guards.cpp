// The bench's search for writes that a step should not have made.
#include <algorithm>

#include "core/audit/bench.h"
#include "core/base/text.h"

namespace mini::audit {

bool Bench::may_write(const Cell& cell, int step, const Trial& trial) const {
  if (trial.how == Trial::How::recorded) return false;
  if (!cell.slot) return cell.first == step && cell.content.empty();
  return std::ranges::any_of(
      subject_.plan.steps[subject_.steps[step]].arguments,
      [&](const Argument& a) { return a.slot == *cell.slot && a.access != Access::read; });
}

void Bench::mirror(int step, const Trial& trial) {
  for (Cell& cell : cells_) {
    if (!cell.mirror) cell.mirror = meter.allocate(span(cell));
    const auto copy = [&](int64_t first, int64_t end) {
      meter.device().copy(cell.mirror.get() + first, cell.memory.get() + first, end - first);
    };
    const int64_t end = margin_ + cell.format.bytes();
    copy(0, may_write(cell, step, trial) ? margin_ : end);
    copy(end, span(cell));
  }
}

// Margins come first, since a write that runs past one buffer may end in another.
void Bench::guard(int step, const Trial& trial) {
  const auto check = [&](const Cell& cell, ByteRange range) {
    if (!cell.mirror) return;
    const int64_t changed = meter.first_change(cell.memory.get(), cell.mirror.get(), range);
    if (changed != kNoOffset) refuse_write(cell, changed - margin_, step, trial);
  };
  for (const Cell& cell : cells_) {
    check(cell, {margin_ + cell.format.bytes(), span(cell)});
    check(cell, {0, margin_});
  }
  for (const Cell& cell : cells_) {
    if (!may_write(cell, step, trial)) check(cell, {margin_, margin_ + cell.format.bytes()});
  }
}

void Bench::refuse_write(const Cell& cell, int64_t byte, int step, const Trial& trial) {
  const int64_t size = size_of(cell.format.type);
  const int64_t offset = byte >= 0 ? byte / size : -ceil_div(-byte, size);
  const float now = meter.read(live(cell), offset);
  Report report{.value = now};
  if (trial.how == Trial::How::recorded) {
    report = {
        .code = Code::not_replayable,
        .message = cat(pass(step), " writes ", cell.name,
                       " on another stream than r.stream(), and a replay would lose that work"),
        .help =
            "give r.stream() to every launch, memset and copy; Caffe's kernels use the "
            "default stream:\nkernel<<<blocks, threads, 0, "
            "static_cast<cudaStream_t>(r.stream())>>>(...)"};
    throw Error(blamed(report, step, &cell));
  }
  if (offset < 0 || offset >= cell.count()) {
    report.code = Code::buffer_overrun;
    report.message = cat(pass(step), " wrote element ", offset, " of ", cell.name, ", which has ",
                         counted(cell.count(), "element"));
    report.help =
        "correct the kernel's bounds; a View in place of the raw pointer checks each access";
    report.value.reset();
  } else {
    const float before = meter.read(meter.tensor(cell.mirror.get() + margin_, cell.format), offset);
    const bool has_it = step >= cell.first && step <= cell.last;
    report.code = has_it ? Code::input_modified : Code::buffer_overrun;
    report.message = has_it ? cat(pass(step), " changed ", cell.element(offset), " from ",
                                  exact(before), " to ", exact(now), ", and may only read it")
                            : cat(pass(step), " wrote ", exact(now), " to ", cell.element(offset),
                                  ", which it was not given");
    report.help = has_it ? "write to a top, to scratch or to r.temporary(): other steps still need "
                           "this buffer"
                         : "take each pointer from Run, in the call that uses it";
  }
  throw Error(blamed(report, step, &cell, offset));
}

}  // namespace mini::audit
