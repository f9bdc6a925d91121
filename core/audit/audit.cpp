#include "core/audit/audit.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/audit/checks.h"
#include "core/base/text.h"
#include "core/device/cpu/cpu_device.h"

namespace mini::audit {
namespace {

constexpr int64_t kGlimpsed = 4096;

bool holds_nan(Bench& bench) {
  return std::ranges::any_of(bench.cells(), [&](const Cell& cell) {
    return cell.original && cell.is_real() &&
           bench.meter.compare(bench.original(cell), bench.original(cell)).nans > 0;
  });
}

// A real batch has zeros and ties, where two devices may rightly choose other gradients, and
// weights of 0 and 1, which hide a missing factor.
void leave_special_points(Bench& bench) {
  for (const Cell& gradient : bench.cells()) {
    if (!gradient.result || gradient.slot->primal() == gradient.slot) continue;
    const Cell& cell = *bench.find(gradient.slot->primal());
    const Tensor values = bench.original(cell);
    const double size = std::sqrt(bench.meter.compare(values, values).squared_size /
                                  static_cast<double>(cell.count()));
    bench.meter.nudge(values, {values},
                      {.random = Random{3}.fork(cell.name),
                       .step = -0.125F,
                       .in_place_of_zero = static_cast<float>(size > 0 ? size : 1) / 8});
  }
}

std::optional<Gap> gap_to_twin(Bench& bench, Bench& twin) {
  for (const Cell& cell : bench.cells()) {
    if (!cell.result) continue;
    const Tensor of_cpu = bench.live(cell);
    bench.meter.device().copy(of_cpu.raw(), twin.find(*cell.slot)->reference.get(),
                              cell.format.bytes());
    const std::optional<Gap> gap = bench.gap(cell, of_cpu);
    if (gap && bench.meter.compare(of_cpu, of_cpu).nans < cell.count()) return gap;  // if written
  }
  return std::nullopt;
}

}  // namespace

LayerAudit::LayerAudit(Subject subject) : subject_(std::move(subject)), cpu_(make_cpu_device()) {}

LayerAudit::~LayerAudit() = default;

Device& LayerAudit::device() const {
  return subject_.node().has_gpu_code() ? subject_.device : *cpu_;
}

bool LayerAudit::run_alone(const Scope& options, std::vector<Report>& warnings) {
  Bench& bench = *(bench_ = std::make_unique<Bench>(subject_, device()));
  if ((options.thorough || options.after_fault) && holds_nan(bench)) return false;
  bench.run({.how = Trial::How::vetted});
  check_recording(bench);
  bench.calibrate();
  try {
    check_repeats(bench);
    check_reads(bench);
    check_replay(bench);
  } catch (const Error& error) {
    if (error.code == Code::data_race || error.code == Code::not_replayable) explain_on_cpu(bench);
    throw;
  }
  for (const Cell& cell : bench.cells()) {
    if (!cell.result) continue;
    const Tensor head =
        bench.meter.part(bench.reference(cell), 0, std::min(cell.count(), kGlimpsed));
    glimpses_.push_back({*cell.slot, bench.meter.read(head), cell.tolerance,
                         std::min(bench.flips(cell), head.count() / 4)});
  }
  if (options.thorough) {
    if (const auto warning = check_samples(bench)) warnings.push_back(*warning);
    Numerics& numerics = device().numerics;
    const std::shared_ptr<void> restore(nullptr,
                                        [&, before = numerics](void*) { numerics = before; });
    numerics.tf32 = numerics.tune = false;
    leave_special_points(bench);
    bench.calibrate();
    bench.on_gpu() ? compare_devices() : check_views(bench);
    if (const auto warning = check_gradients(bench, options.gradient_tolerance))
      warnings.push_back(*warning);
  }
  return true;
}

// A layer may lack CPU code and not say so. Its launches then end in a recording that never runs,
// and it is not compared.
bool LayerAudit::runs_on_cpu(Bench& twin) {
  Trial trial{.fill = {Fill::kNan}, .stream = subject_.device.stream()};
  trial.on_result = [&](Cell& cell) {
    cell.reference = twin.meter.allocate(cell.format.bytes());
    cpu_->copy(cell.reference.get(), twin.live(cell).raw(), cell.format.bytes());
  };
  try {
    return subject_.device.capture({{}}, [&](int /*only*/) { check_views(twin, trial); })->empty();
  } catch (const Error& error) {
    if (error.code == Code::data_race || is_fatal(error)) throw;
  } catch (const std::exception&) {  // it refuses the CPU in its own words
  }
  return false;
}

// The CPU can name the work items of a race, and tell a race from state that the layer keeps. No
// repeat can do that for a race which ends one way in one buffer or graph, and another in the next.
void LayerAudit::explain_on_cpu(Bench& bench) {
  if (!bench.on_gpu()) return check_views(bench);
  if (subject_.node().only_on) return;
  Bench twin(subject_, *cpu_, true);
  for (const Cell& cell : twin.cells()) {  // by now the net has reused what only forward reads
    if (!bench_ && cell.original && cell.last == 0)
      cpu_->set(cell.original.get(), 0, cell.format.bytes());
  }
  if (!runs_on_cpu(twin)) return;
  twin.calibrate();
  check_repeats(twin);
}

void LayerAudit::compare_devices() {
  if (subject_.node().only_on) return;
  Bench& bench = *bench_;
  Bench twin(subject_, *cpu_, true);
  leave_special_points(twin);
  if (!runs_on_cpu(twin)) return;
  bench.rounds_freely = true;
  const std::optional<Gap> gap = gap_to_twin(bench, twin);
  if (!gap) return;
  confirm_reference(bench);
  confirm(bench, *gap, [&] { return runs_on_cpu(twin) && gap_to_twin(bench, twin); });
  throw Error(bench.blamed(
      {.code = Code::devices_differ,
       .message = both_values(*gap, "on the GPU", "on the CPU"),
       .help = "compare the two versions, and look for a missing __syncthreads(); if one is not "
               "meant to be used, declare runs_only_on() in setup()"},
      *gap));
}

std::optional<Gap> LayerAudit::gap_in_place(Bench& bench, const Cell& cell) const {
  const Glimpse& alone = *std::ranges::find(glimpses_, *cell.slot, &Glimpse::slot);
  const std::vector<float> found =
      bench.meter.read(bench.meter.part(bench.live(cell), 0, std::ssize(alone.values)));
  std::vector<Gap> gaps;
  for (int64_t i = 0; i < std::ssize(found); ++i) {
    if (!alone.tolerance.holds(found[i], alone.values[i]))
      gaps.push_back({&cell, i, found[i], alone.values[i]});
  }
  return std::ssize(gaps) > alone.flips ? std::optional(gaps[0]) : std::nullopt;
}

void LayerAudit::refuse_in_place(Bench& bench, const Gap& gap, const std::string& help) {
  explain_on_cpu(bench);
  throw Error(bench.blamed(
      {.code = Code::not_replayable,
       .message = both_values(gap, "when the layer runs alone", "in its place in the net"),
       .help = help},
      gap));
}

void LayerAudit::check_forward_in_place(const std::function<void()>& run_in_net) {
  const std::unique_ptr<Bench> bench = std::move(bench_);
  const auto trial = [&] {
    bench->spoil();
    run_in_net();
    std::optional<Gap> gap;
    for (const Cell& cell : bench->cells()) {
      if (gap || !cell.is(Role::top)) continue;
      subject_.device.copy(bench->live(cell).raw(), subject_.address(cell.buffer),
                           std::min(cell.count(), kGlimpsed) * size_of(cell.format.type));
      gap = gap_in_place(*bench, cell);
    }
    return gap;
  };
  const std::optional<Gap> gap = trial();
  if (!gap) return;
  confirm(*bench, *gap, [&] {
    for (const Cell& cell : bench->cells()) {  // forward may have written over its inputs
      if (cell.slot && cell.original && cell.first == 0)
        subject_.device.copy(subject_.address(cell.buffer), cell.original.get(),
                             cell.format.bytes());
    }
    bench->run({});
    return trial().has_value();
  });
  refuse_in_place(*bench, *gap, "take each pointer from Run, in the call that uses it");
}

void LayerAudit::check_backward_in_place() {
  Subject backward = subject_;
  backward.steps.erase(backward.steps.begin());
  if (backward.steps.empty()) return;
  Bench bench(backward, device());
  const auto trial = [&] {
    std::optional<Gap> gap;
    bench.run({.on_result = [&](Cell& cell) {
      if (!gap) gap = gap_in_place(bench, cell);
    }});
    return gap;
  };
  const std::optional<Gap> gap = trial();
  if (!gap) return;
  confirm(bench, *gap, [&] { return trial().has_value(); });
  refuse_in_place(bench, *gap,
                  "keep what forward leaves for backward in s.scratch(): all layers of a type "
                  "share a static or global buffer");
}

}  // namespace mini::audit
