// One loop over memory, as a program for a device to run.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/formula/term.h"
#include "core/formula/verbs.h"

namespace mini {

// Partial sums start with how many of them there are for each total, as an int64_t. Then each
// part of each group has one for each channel.
inline constexpr int64_t kPartialsHeader = 16;

// Into so many parts, at most, a convolution may cut the sums of its result.
inline int64_t most_parts_of_a_call(int64_t channels) {
  return ceil_div(int64_t{1} << 16, channels);
}

// A kernel can use its own sums over so many channels, since a GPU's block then holds whole rows.
inline constexpr int64_t kWidestHeldRow = 1024;

struct Instruction {
  Verb verb = Verb::constant;
  Dims dims = {1, 1, 1};
  std::vector<int> in;  // earlier instructions
  int64_t detail = 0;   // as in an Operation
  Type type = Type::f32;

  // Where it goes to memory: arguments of the step, of which a variance has two.
  std::vector<int> arguments;
  int64_t first = 0;  // channel
  int64_t pitch = 0;  // from row to row
  int64_t zeros = 0;  // channels that an output clears behind each row
  bool bits = false;  // eight elements share a byte
  bool wide = false;  // partial sums are doubles

  // Set by Kernel::lay_out(). An element lies at group * group_stride + row * row_stride + first,
  // plus its channel if that matters. Each flag says whether the value depends on that index.
  int64_t group_stride = 0;
  int64_t row_stride = 0;
  bool by_group = false;
  bool by_row = false;
  bool by_channel = false;
  int own_sum = -1;     // of an input: the row sum of this kernel that it reads
  uint64_t rounds = 1;  // a bit for each round that needs it

  bool is_access() const { return verb == Verb::input || verb == Verb::output; }
};

struct Kernel {
  Dims domain = {1, 1, 1};
  std::vector<Instruction> code;

  // With a window, `staged` first computes its operands, which are the instructions in `tiles`.
  std::optional<Sliding> window;
  std::vector<Instruction> staged;
  std::vector<int> tiles;

  // Set by lay_out(). Groups are samples where anything tells those apart, and rows are the rest.
  int64_t groups = 1;
  int64_t rows = 1;
  int64_t channels = 1;
  int64_t most_parts = 1;  // into which a device may cut the sums over a group

  // If it does more with a row than one pass can, it first sums the row in so many rounds. The
  // round with this number does all else.
  int last_round = 0;

  mutable std::shared_ptr<const void> prepared;  // what the device has made of it

  const Instruction* find(Verb verb) const;
  bool has(bool (*kind)(Verb)) const;

  void lay_out();

  // Whether this is an output that a GPU can hash for debug mode as it stores it: a whole tensor of
  // reals, with one store for each element.
  bool tallies(const Instruction& i) const;

  // With a window, the groups share their parts.
  int64_t summed_groups() const { return window ? 1 : groups; }
  int64_t partials_bytes(const Instruction& sum) const;

  // What the header of those partials says, if each group has this many parts.
  int64_t partials_for_each_total(const Instruction& sum, int64_t parts) const {
    return sum.verb != Verb::tap_sums && sum.dims[0] > 1 ? parts : parts * summed_groups();
  }
};

}  // namespace mini
