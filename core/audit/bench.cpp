#include "core/audit/bench.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/device/steps.h"
#include "core/plan/diagnosis.h"

namespace mini::audit {
namespace {

constexpr int64_t kLeastMargin = 64 << 10;
constexpr int64_t kMostMargin = 4 << 20;
constexpr size_t kMostWithSlack = 16;

Node set_up_afresh(Node node) {
  node.params.clear();
  node.scratch.clear();
  node.stages.clear();
  node.layer = node.type->make();
  node.set_up();
  return node;
}

}  // namespace

std::string Cell::element(int64_t offset) const {
  return format.shape.rank() == 0 ? name : name + bracketed(format.index_at(offset));
}

Bench::Bench(const Subject& subject, Device& device, bool own_layer)
    : meter(device),
      subject_(subject),
      node_(own_layer && !subject.node().type->built_in ? set_up_afresh(subject.node())
                                                        : subject.node()),
      lent_(subject.steps.size()),
      state_(device.allocate(sizeof(PassState))),
      owned_(subject.steps.size()),
      graphs_(subject.steps.size()) {
  for (int step = 0; step < std::ssize(subject.steps); ++step) {
    for (const auto& [slot, operand, access, wanted] :
         subject.plan.steps[subject.steps[step]].arguments) {
      if (find(slot) == nullptr) {
        Cell& cell =
            cells_.emplace_back(Cell{slot, slot.str(), operand.buffer, operand.format, step});
        cell.result = cell.is_real() && wanted && access != Access::read &&
                      (access == Access::update || slot.role != Role::scratch);
        if (access != Access::write) load(cell);
        largest_count_ = std::max(largest_count_, cell.count());
      }
      find(slot)->last = step;
    }
  }
  // An index that is meant for the largest buffer, or counts bytes, should stay in our memory.
  const int64_t reach = round_up(largest_count_ * 16, kAlignment);
  margin_ = std::clamp(reach, kLeastMargin, kMostMargin);
  slack_ = std::clamp<int64_t>(reach - margin_, 0, device.free_bytes() / 64);
  for (Cell& cell : cells_) place(cell);
}

void Bench::load(Cell& cell) {
  const int64_t bytes = cell.format.bytes();
  cell.original = meter.allocate(bytes);
  if (!cell.is(Role::top_diff))
    return subject_.device.copy(cell.original.get(), subject_.address(cell.buffer), bytes);
  meter.device().set(cell.original.get(), 0, bytes);
  meter.nudge(original(cell), {original(cell)},
              {Random{}.fork(cell.name), 32, Nudge::Sign::random,
               1.0F / 32});  // about 0.75, of either sign
}

void Bench::place(Cell& cell) {
  size_t before = 0;
  for (; &cells_[before] != &cell; ++before) cell.start += span(cells_[before]);
  cell.memory = meter.allocate(span(cell) + (before < kMostWithSlack ? slack_ : 0));
}

int64_t Bench::span(const Cell& cell) const {
  return round_up(cell.format.bytes(), kAlignment) + 2 * margin_;
}

Cell* Bench::find(Slot slot) {
  const auto found = std::ranges::find(cells_, std::optional(slot), &Cell::slot);
  return found == cells_.end() ? nullptr : &*found;
}

const Cell& Bench::cell_at(int64_t position) const {
  return *std::prev(std::ranges::upper_bound(cells_, position, {}, &Cell::start));
}

// Huge values differ a little from cell to cell, so that a copy from margin to margin shows.
void Bench::paint(const Cell& cell, ByteRange range, const Fill& fill) const {
  const bool huge = fill.byte == Fill::kHuge || fill.byte == Fill::kHugeNegative;
  const auto rank = std::ranges::lower_bound(cells_, cell.start, {}, &Cell::start) - cells_.begin();
  const int64_t from = std::clamp(fill.first - cell.start, range.first, range.end);
  const int64_t to = std::clamp(fill.end - cell.start, from, range.end);
  const auto set = [&](int64_t first, int64_t end, uint8_t byte) {
    if (first < end) meter.device().set(cell.memory.get() + first, byte, end - first);
  };
  set(range.first, from, 0);
  set(from, to, static_cast<uint8_t>(fill.byte - (huge ? rank % 8 : 0)));
  set(to, range.end, 0);
}

void Bench::spoil() {
  for (const Cell& cell : cells_) paint(cell, {0, span(cell)}, {Fill::kNan});
}

void Bench::run(const Trial& trial) {
  Device& device = meter.device();
  const PassState fresh{.batch = subject_.batch,
                        .job_batch = subject_.plan.turn.of(subject_.batch)};
  device.copy(state_.get(), &fresh, sizeof(fresh));
  const int steps = trial.forward_only ? 1 : static_cast<int>(subject_.steps.size());
  for (Cell& cell : cells_) {
    if (cell.first >= steps) continue;
    const int64_t bytes = cell.format.bytes();
    paint(cell, {0, cell.original ? margin_ : margin_ + bytes}, trial.fill);
    paint(cell, {margin_ + bytes, span(cell)}, trial.fill);
    if (cell.original) device.copy(data(cell), cell.original.get(), bytes);
    if (cell.original && cell.slot && trial.on_input) trial.on_input(cell);
  }
  for (int step = 0; step < steps; ++step) {
    if (trial.guarded) mirror(step, trial);
    call(step, trial);
    if (trial.guarded) guard(step, trial);
    for (Cell& cell : cells_) {
      if (cell.result && cell.first == step && trial.on_result) trial.on_result(cell);
      if (cell.last == step && step + 1 < steps && cell.content.empty())
        paint(cell, {margin_, margin_ + cell.format.bytes()}, trial.fill);
    }
  }
}

std::byte* Bench::lend(int step, size_t number, const Format& format, const void* content) {
  const auto* bytes = static_cast<const std::byte*>(content);
  const std::vector<std::byte> wanted(bytes, bytes + (bytes != nullptr ? format.bytes() : 0));
  if (number == lent_[step].size()) {
    Cell& cell = cells_.emplace_back(
        Cell{.name = cat(content != nullptr ? "constant " : "temporary ", number),
             .format = format,
             .first = step,
             .last = step,
             .content = wanted});
    lent_[step].push_back(&cell);
    place(cell);
    paint(cell, {0, span(cell)}, {});
    if (content != nullptr) {
      cell.original = meter.allocate(format.bytes());
      for (std::byte* to : {cell.original.get(), data(cell)})
        meter.device().copy(to, content, format.bytes());
    }
  }
  const Cell& cell = *lent_[step][number];
  if (cell.format == format && cell.content == wanted) return data(cell);
  throw Error(
      {.code = Code::not_replayable,
       .message = cat(pass(step), " asks for another ", cell.name, " than in its first call"),
       .help = "constants are sent once, and a replay has the same temporaries: keep what "
               "changes in carried() scratch"});
}

void Bench::call(int step, const Trial& trial) {
  const int number = subject_.steps[step];
  const Step& at = subject_.plan.steps[number];
  Device& device = meter.device();
  auto* state = reinterpret_cast<PassState*>(state_.get());
  std::vector<Tensor> tensors;
  for (const Argument& argument : at.arguments) {
    uint32_t tag = Miss::tag(number, static_cast<int>(tensors.size()));
    if (trial.touches != nullptr && argument.access != Access::read) tag |= Miss::kWatched;
    tensors.emplace_back(data(*find(argument.slot)), argument.operand.format, device.kind(),
                         Tensor::Reporter{&state->pending.miss.word, tag}, argument.wanted);
  }
  size_t lent = 0;
  meter.workspace().begin_step(0);
  StepContext context{device, &meter.workspace(), at,           number,         tensors,
                      state,  node_.random,       owned_[step], &library_plans_};
  context.lend = [&](const Format& format, const void* content) {
    return lend(step, lent++, format, content);
  };
  context.touches = trial.touches;
  context.stream = trial.stream;
  const auto enqueue = [&] {
    Run run(context);
    call_step(run, &node_);
  };
  blaming_step(context, subject_.net, subject_.plan, [&] {
    switch (trial.how) {
      case Trial::How::direct: enqueue(); break;
      case Trial::How::vetted: node_.type->built_in ? enqueue() : device.vet(enqueue); break;
      case Trial::How::recorded: record(step, enqueue); break;
      case Trial::How::replayed: graphs_[step]->launch(); break;
    }
    device.wait_for_strays();
    device.wait();
  });
  // Other trials have changed inputs, or unwritten memory that is better explained by its effect.
  if (!trial.guarded || trial.fill.byte != 0) return;
  PassState after;
  device.copy(&after, state, sizeof(after));
  if (after.pending.any())
    throw Error(Diagnosis(subject_.net, subject_.plan).explain(after.pending, subject_.batch));
}

void Bench::record(int step, const std::function<void()>& enqueue) {
  try {
    graphs_[step] = meter.device().capture({{}}, [&](int /*only*/) { enqueue(); });
  } catch (const Error&) {
    throw;
  } catch (const std::exception& refusal) {  // as Thrust's
    throw Error({.code = Code::not_replayable,
                 .message = cat(pass(step), " fails when it is recorded: ", refusal.what()),
                 .help = "only enqueue work on r.stream(), with no waiting and no allocation"});
  }
}

const char* Bench::pass(int step) const {
  return name_of(subject_.plan.steps[subject_.steps[step]].pass);
}

Report Bench::blamed(Report report, int step, const Cell* cell, int64_t offset) const {
  if (cell != nullptr && cell->buffer >= 0) {
    report.blob = subject_.plan.buffers[cell->buffer].content.name;
    if (offset >= 0 && offset < cell->count()) report.index = cell->format.index_at(offset);
  }
  Diagnosis(subject_.net, subject_.plan).blame(report, subject_.steps[step]);
  if (node_.reword != nullptr) node_.reword(report);
  return report;
}

Report Bench::blamed(Report report, const Gap& gap) const {
  report.value = gap.value;
  return blamed(std::move(report), gap.cell->first, gap.cell, gap.offset);
}

}  // namespace mini::audit
