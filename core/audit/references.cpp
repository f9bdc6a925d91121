// The bench's comparison of a trial with a reference, which allows for rounding.
#include <algorithm>
#include <cmath>

#include "core/audit/bench.h"
#include "core/base/text.h"

namespace mini::audit {

void Bench::keep(Trial trial) {
  trial.on_result = [&](Cell& cell) {
    if (!cell.reference) cell.reference = meter.allocate(cell.format.bytes());
    meter.device().copy(cell.reference.get(), data(cell), cell.format.bytes());
  };
  run(trial);
}

// A result's own size is no yardstick, since it may be a small difference of large terms. How far
// it moves with the inputs is one: here they shrink by about a tenth, and a hundredth of the effect
// of that is allowed.
void Bench::calibrate() {
  keep({.guarded = true});
  const bool narrow =
      std::ranges::any_of(cells_, [](const Cell& cell) { return is_narrow(cell.format.type); });
  Trial moved;
  moved.on_input = [&](Cell& cell) {
    if (cell.is_real()) {
      meter.nudge(live(cell), {original(cell)},
                  {.random = Random{1}.fork(cell.name), .step = -0.125F, .keeps_integers = true});
    }
  };
  moved.on_result = [&](Cell& cell) {
    const auto count = static_cast<double>(cell.count());
    const double effect = std::sqrt(meter.compare(live(cell), reference(cell)).squared_gap / count);
    // A parameter's gradient may be a long sum of terms near 1 that cancel whatever the inputs.
    const double least = cell.is(Role::param_diff)
                             ? 1e-5 * std::sqrt(static_cast<double>(largest_count_) / count)
                             : 1e-6;
    const float coarseness = narrow ? 32 : 1;
    cell.tolerance = {coarseness * 1e-3F, coarseness * static_cast<float>(effect / 100 + least)};
  };
  run(moved);
}

// Among many elements, rounding puts a few on the other side of a threshold.
int64_t Bench::flips(const Cell& cell) const {
  constexpr int64_t kMany = 4096;
  if (!rounds_freely || largest_count_ < kMany) return 0;
  return std::min(1 + largest_count_ / 10000, cell.count() / 4);
}

std::optional<Gap> Bench::gap(const Cell& cell, const Tensor& found) {
  const Comparison c = meter.compare(found, reference(cell), cell.tolerance);
  if (c.beyond <= flips(cell)) return std::nullopt;
  return Gap{&cell, c.first_beyond, meter.read(found, c.first_beyond),
             meter.read(reference(cell), c.first_beyond)};
}

Outcome Bench::compare(Trial trial) {
  Outcome outcome;
  trial.on_result = [&](Cell& cell) {
    const Comparison c = meter.compare(live(cell), reference(cell));
    outcome.hash = mix(outcome.hash + c.hash);
    if (c.first_unequal == kNoOffset) return;
    if (!outcome.gap) outcome.gap = gap(cell, live(cell));
    if (outcome.unequal) return;
    outcome.unequal = {&cell, c.first_unequal, meter.read(live(cell), c.first_unequal),
                       meter.read(reference(cell), c.first_unequal)};
  };
  run(trial);
  return outcome;
}

std::string both_values(const Gap& gap, std::string_view as_expected, std::string_view as_found) {
  return cat(gap.cell->element(gap.offset), " is ", exact(gap.expected), ' ', as_expected, ", and ",
             exact(gap.value), ' ', as_found);
}

}  // namespace mini::audit
