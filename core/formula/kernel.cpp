#include "core/formula/kernel.h"

#include <algorithm>

#include "core/formula/formula.h"

namespace mini {
namespace {

// Enough for several blocks on each multiprocessor of a large GPU.
constexpr int64_t kMostBlocks = 1056;

bool is_indexed(const Instruction& i) { return i.is_access() || i.verb == Verb::uniform; }

void set_strides(Instruction& i, bool grouped, bool flat) {
  const auto [n, p, c] = i.dims;
  if (i.verb == Verb::uniform) i.pitch = c;
  i.by_channel = flat ? n * p * c > 1 : c > 1;
  i.by_row = flat ? i.by_channel : grouped ? p > 1 : n * p > 1;
  i.by_group = grouped && n > 1;
  i.row_stride = i.by_row && !flat ? i.pitch : 0;
  i.group_stride = i.by_group ? p * i.pitch : 0;
}

// Gives the last round.
int set_rounds(std::vector<Instruction>& code, bool has_partials) {
  std::vector<int> earliest(code.size());
  int summing = 0;
  bool one_pass = !has_partials;
  for (int n = 0; n < std::ssize(code); ++n) {
    Instruction& i = code[n];
    for (const int operand : i.in) earliest[n] = std::max(earliest[n], earliest[operand]);
    if (i.verb == Verb::row_sum) summing = std::max(summing, earliest[n] + 1);
    for (int m = 0; m < n && i.verb == Verb::input; ++m) {
      if (code[m].verb != Verb::row_sum || code[m].arguments != i.arguments) continue;
      i.own_sum = m;
      earliest[n] = earliest[m] + 1;
      one_pass = false;
    }
  }

  const int last = one_pass ? 0 : summing;
  for (Instruction& i : code) i.rounds = 0;
  for (auto n = std::ssize(code) - 1; n >= 0; --n) {
    Instruction& i = code[n];
    if (i.verb == Verb::row_sum || i.rounds == 0)
      i.rounds = uint64_t{1} << (i.verb == Verb::row_sum ? earliest[n] : last);
    for (const int operand : i.in) code[operand].rounds |= i.rounds;
  }
  return last;
}

void set_dependence(std::vector<Instruction>& code, bool grouped, bool flat) {
  for (Instruction& i : code) {
    if (is_indexed(i)) set_strides(i, grouped, flat);
    if (i.verb == Verb::input ? i.own_sum >= 0 : !is_elementwise(i.verb)) i.by_row = true;
    for (const int operand : i.in) {
      i.by_group |= code[operand].by_group;
      i.by_row |= code[operand].by_row;
      i.by_channel |= code[operand].by_channel;
    }
  }
}

}  // namespace

const Instruction* Kernel::find(Verb verb) const {
  const auto found = std::ranges::find(code, verb, &Instruction::verb);
  return found == code.end() ? nullptr : &*found;
}

bool Kernel::has(bool (*kind)(Verb)) const {
  return std::ranges::any_of(code, kind, &Instruction::verb);
}

bool Kernel::tallies(const Instruction& i) const {
  return i.verb == Verb::output && !window && !has(is_total) && i.dims == domain &&
         i.pitch == domain[2] && !i.bits && is_real(i.type);
}

void Kernel::lay_out() {
  bool grouped = window.has_value();
  bool flat = !window && !has(is_partial) && find(Verb::row_sum) == nullptr;
  for (const Instruction& i : code) {
    if (!is_indexed(i) && !is_partial(i.verb)) continue;
    grouped |= domain[0] > 1 && domain[1] > 1 && (i.dims[0] > 1) != (i.dims[1] > 1);
    flat &= count_of(i.dims) == 1 || (i.dims == domain && (!i.is_access() || i.pitch == domain[2]));
  }
  groups = grouped ? domain[0] : 1;
  channels = flat ? count_of(domain) : domain[2];
  rows = count_of(domain) / groups / channels;
  last_round = set_rounds(code, has(is_partial));
  set_dependence(code, grouped, flat);
  set_dependence(staged, true, false);

  // A block takes fewer channels if its threads hold weights.
  const int64_t width = last_round > 0                                                    ? channels
                        : find(Verb::weigh) != nullptr || find(Verb::tap_sums) != nullptr ? 32
                                                                                          : 128;
  const int64_t blocks = ceil_div(channels, width) * summed_groups();
  const int64_t rows_of_parts = groups * rows / summed_groups();
  most_parts = std::min(ceil_div(kMostBlocks, blocks), ceil_div(rows_of_parts, 32));
}

int64_t Kernel::partials_bytes(const Instruction& sum) const {
  const int64_t each = channels * (sum.verb == Verb::tap_sums ? window->taps() : 1);
  return kPartialsHeader + most_parts * summed_groups() * each * (sum.wide ? 8 : 4);
}

}  // namespace mini
