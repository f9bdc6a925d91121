// Whether a layer gives the same each time: called again, or recorded and replayed.
#include <omp.h>

#include <utility>

#include "core/audit/checks.h"
#include "core/base/text.h"

namespace mini::audit {
namespace {

constexpr int kRepeats = 4;
// Float atomics give the same bits in some runs and not in others. These make the chance about one
// in a million that all replays agree while no call agrees with the one before.
constexpr int kReplays = 12;
constexpr int kDriftingCalls = 8;
constexpr int kRecordings = 8;
constexpr int kConfirmations = 8;

Report unsteady(const Bench& bench, const Gap& gap) {
  return bench.blamed(
      {.code = Code::data_race,
       .message = both_values(gap, "in one run", "in another on the same inputs"),
       .help = "look for threads that write one element, and for a missing __syncthreads(); "
               "r.reduce() and r.scatter_add() add up safely"},
      gap);
}

[[noreturn]] void refuse_host_state(const Bench& bench, const Gap& gap) {
  throw Error(bench.blamed(
      {.code = Code::not_replayable,
       .message = both_values(gap, "in one call", "in a later one on the same inputs"),
       .help = "keep a counter in carried() scratch, and draw from r.random() and not rand(): a "
               "replay freezes host values, and no snapshot holds them"},
      gap));
}

// With one thread, nothing but the layer's own state can change a bit.
void check_serial_calls(Bench& bench) {
  const int threads = omp_get_max_threads();
  const std::shared_ptr<void> restore(nullptr, [threads](void*) { omp_set_num_threads(threads); });
  omp_set_num_threads(1);
  bench.keep();
  for (int i = 0; i < kRepeats; ++i) {
    const Outcome outcome = bench.compare();
    if (outcome.unequal) refuse_host_state(bench, outcome.gap.value_or(*outcome.unequal));
  }
}

bool drifts(Bench& bench) {
  uint64_t before = bench.compare().hash;
  for (int i = 0; i < kDriftingCalls; ++i) {
    const uint64_t now = bench.compare().hash;
    if (std::exchange(before, now) == now) return false;
  }
  return true;
}

// A recording freezes the host's state, so if that changes the result, a later recording gives
// another one in every replay.
bool recordings_differ(Bench& bench) {
  const auto replay = [&] { return bench.compare({.how = Trial::How::replayed}).gap; };
  for (int i = 0; i < kRecordings; ++i) {
    check_recording(bench);
    if (const std::optional<Gap> gap = replay()) {
      confirm(bench, *gap, [&] { return replay().has_value(); });
      return true;
    }
  }
  return false;
}

// A replay runs no host code, so whatever differs between two comes from the GPU.
void check_against_replays(Bench& bench, const Outcome& calls) {
  bench.keep({.how = Trial::How::replayed});
  bool steady = true;
  for (int i = 0; i < kReplays; ++i) {
    const Outcome outcome = bench.compare({.how = Trial::How::replayed});
    if (outcome.gap) throw Error(unsteady(bench, *outcome.gap));
    steady &= !outcome.unequal;
  }
  if (calls.gap ? recordings_differ(bench) : steady && drifts(bench))
    refuse_host_state(bench, calls.gap.value_or(*calls.unequal));
}

}  // namespace

void confirm(const Bench& bench, const Gap& gap, const std::function<bool()>& shows_again) {
  for (int i = 0; i < kConfirmations; ++i) {
    if (!shows_again()) throw Error(unsteady(bench, gap));
  }
}

void confirm_reference(Bench& bench) {
  if (const std::optional<Gap> gap = bench.compare().gap) throw Error(unsteady(bench, *gap));
}

// On other inputs than the replay will have, so that a value which the host has read is a wrong
// one.
void check_recording(Bench& bench) {
  if (!bench.on_gpu()) return;
  bench.run({.how = Trial::How::recorded,
             .fill = {Fill::kNan},
             .guarded = true,
             .on_input = [&](Cell& cell) {
               bench.meter.device().set(bench.live(cell).raw(), 0, cell.format.bytes());
             }});
}

void check_repeats(Bench& bench) {
  Outcome calls;
  bench.rounds_freely = true;  // for as long as that is not known
  for (int i = 0; i < kRepeats && !calls.gap; ++i) {
    if (const Outcome outcome = bench.compare(); outcome.unequal) calls = outcome;
  }
  bench.rounds_freely = calls.unequal.has_value();
  if (!calls.unequal) return;
  bench.on_gpu() ? check_against_replays(bench, calls) : check_serial_calls(bench);
  if (calls.gap) throw Error(unsteady(bench, *calls.gap));
  bench.keep();
}

void check_replay(Bench& bench) {
  if (!bench.on_gpu()) return;
  const Trial replay{.how = Trial::How::replayed, .fill = {Fill::kNan}};
  const std::optional<Gap> gap = bench.compare(replay).gap;
  if (!gap) return;
  confirm(bench, *gap, [&] { return !bench.compare().gap && bench.compare(replay).gap; });
  throw Error(bench.blamed(
      {.code = Code::not_replayable,
       .message = both_values(*gap, "when the layer is called", "when it is replayed"),
       .help = "a replay repeats only what was given to r.stream(), with the same arguments: use "
               "no other stream, read no tensor on the host, and send values with r.constant()"},
      *gap));
}

}  // namespace mini::audit
