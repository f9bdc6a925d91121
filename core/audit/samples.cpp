// Finds samples that leak into each other, by changing one.
#include <algorithm>

#include "core/audit/checks.h"
#include "core/base/text.h"

namespace mini::audit {
namespace {

// A layer that treats its bottom as one long sequence reaches this far into a neighbour.
constexpr int64_t kMostAtAnEdge = 3;

// An element of another sample that has changed. If the changed sample's own output has not, the
// layer only puts the samples in another order.
std::optional<Gap> leak(Bench& bench, const Cell& top, int64_t sample) {
  Meter& meter = bench.meter;
  const auto compare = [&](int64_t first, int64_t end) {
    Comparison c = meter.compare(meter.part(bench.live(top), first, end),
                                 meter.part(bench.reference(top), first, end), top.tolerance);
    if (c.beyond > 0) c.first_beyond += first;
    return c;
  };
  const int64_t size = top.format.shape.count(1);
  const Comparison others = compare(0, sample * size) + compare((sample + 1) * size, top.count());
  if (others.beyond <= std::min(kMostAtAnEdge, size - 1) + bench.flips(top) ||
      compare(sample * size, (sample + 1) * size).beyond == 0)
    return std::nullopt;
  return Gap{&top, others.first_beyond, meter.read(bench.live(top), others.first_beyond),
             meter.read(bench.reference(top), others.first_beyond)};
}

}  // namespace

// The sample takes the values of the next one, which are valid whatever they mean.
std::optional<Report> check_samples(Bench& bench) {
  const Node& node = bench.subject().node();
  const Cell* bottom = bench.find({Role::bottom, 0});
  if (bottom == nullptr || node.mixes_rows || node.bottoms[0].time_first) return std::nullopt;
  const auto samples_of = [](const PortSpec& port) {
    return port.shape.rank() > 0 && port.seen.rank() > 0 && port.shape[0] == port.seen[0]
               ? port.shape[0]
               : 1;
  };
  const int64_t samples = samples_of(node.bottoms[0]);
  if (samples == 1) return std::nullopt;
  const int64_t bytes = bottom->format.bytes() / samples;
  for (const int64_t sample : {int64_t{0}, samples / 2}) {
    std::optional<Gap> gap;
    Trial trial{.forward_only = true};
    trial.on_input = [&](Cell& cell) {
      if (&cell != bottom) return;
      bench.meter.device().copy(static_cast<std::byte*>(bench.live(cell).raw()) + sample * bytes,
                                cell.original.get() + (sample + 1) % samples * bytes, bytes);
    };
    trial.on_result = [&](Cell& cell) {
      if (!gap && cell.is(Role::top) && samples_of(node.port(*cell.slot)) == samples)
        gap = leak(bench, cell, sample);
    };
    bench.run(trial);
    if (!gap) continue;
    const Gap first = *gap;
    confirm_reference(bench);
    confirm(bench, first, [&] {
      gap.reset();
      bench.run(trial);
      return gap.has_value();
    });
    return bench.blamed(
        {.code = Code::samples_mixed,
         .message = both_values(first, "on the batch", cat("once sample ", sample, " is changed")),
         .help = "axis 0 counts the samples and varies slowest: check the kernel's indexing, or "
                 "declare mixes_samples() in setup()"},
        first);
  }
  return std::nullopt;
}

}  // namespace mini::audit
