// One layer, alone, on copies of its inputs. Each buffer lies between wide margins, so that the
// layer can be run again and again with one thing changed.
#pragma once

#include <deque>
#include <set>

#include "core/audit/meter.h"

namespace mini::audit {

// A layer in its net, at the moment when the first of these steps is due.
struct Subject {
  const Net& net;
  const Plan& plan;
  std::vector<int> steps;
  Device& device;
  std::function<std::byte*(int buffer)> address;
  int64_t batch = 0;

  const Node& node() const { return plan.nodes[plan.steps[steps[0]].node]; }
};

struct Cell {
  std::optional<Slot> slot;  // none for a temporary or a constant
  std::string name;
  int buffer = -1;
  Format format;
  int first = 0;  // of the bench's steps that have it
  int last = 0;
  bool result = false;  // the layer gives it, and something needs it
  Tolerance tolerance;  // of a result: more than rounding, in any order, could explain

  Memory memory;
  Memory original;   // of an input
  Memory reference;  // of a result
  Memory mirror;
  std::vector<std::byte> content;  // of a constant
  int64_t start = 0;               // with the memory of all cells laid end to end

  int64_t count() const { return format.shape.count(); }
  bool is(Role role) const { return slot && slot->role == role; }
  bool is_real() const { return mini::is_real(format.type); }
  std::string element(int64_t offset) const;  // "top(0)[2, 3]"
};

// What is in the memory that a layer may not read. Outside [first, end) that is zero.
struct Fill {
  static constexpr uint8_t kNan = 0xff;
  static constexpr uint8_t kHuge = 0x7e;
  static constexpr uint8_t kHugeNegative = 0xfe;

  uint8_t byte = 0;
  int64_t first = 0;
  int64_t end = kNoOffset;
};

struct Trial {
  // A step that is only recorded should change nothing.
  enum class How : uint8_t { direct, vetted, recorded, replayed };

  How how = How::direct;
  Fill fill;
  bool guarded = false;  // a write to anything but the step's outputs is an error
  bool forward_only = false;
  TouchLog* touches = nullptr;
  void* stream = nullptr;
  std::function<void(Cell&)> on_input;
  std::function<void(Cell&)> on_result;
};

// An element of a result that is not the reference's.
struct Gap {
  const Cell* cell;
  int64_t offset;
  float value;
  float expected;
};

struct Outcome {
  uint64_t hash = 0;
  std::optional<Gap> unequal;
  std::optional<Gap> gap;  // beyond the tolerance
};

class Bench {
 public:
  // The tops' gradients are random. With `own_layer`, a custom layer is set up afresh.
  Bench(const Subject& subject, Device& device, bool own_layer = false);

  void run(const Trial& trial);
  void keep(Trial trial = {});  // as the reference
  void calibrate();             // keeps a reference, and finds the tolerances
  Outcome compare(Trial trial = {});
  std::optional<Gap> gap(const Cell& cell, const Tensor& found);
  int64_t flips(const Cell& cell) const;  // elements that may differ all the same
  void spoil();                           // for a layer that has kept a pointer

  std::deque<Cell>& cells() { return cells_; }
  Cell* find(Slot slot);
  const Cell& cell_at(int64_t position) const;
  int64_t margin() const { return margin_; }
  int64_t span(const Cell& cell) const;
  int64_t largest_count() const { return largest_count_; }
  Tensor live(const Cell& cell) const { return meter.tensor(data(cell), cell.format); }
  Tensor original(const Cell& cell) const { return meter.tensor(cell.original.get(), cell.format); }
  Tensor reference(const Cell& cell) const {
    return meter.tensor(cell.reference.get(), cell.format);
  }

  const Subject& subject() const { return subject_; }
  bool on_gpu() const { return meter.device().kind() == DeviceKind::gpu; }
  const char* pass(int step) const;
  // Names the layer, the step's pass, and an element of the cell if the offset is inside it.
  Report blamed(Report report, int step, const Cell* cell = nullptr, int64_t offset = -1) const;
  Report blamed(Report report, const Gap& gap) const;

  Meter meter;
  bool rounds_freely = false;  // results are not the same bits each time

 private:
  std::byte* data(const Cell& cell) const { return cell.memory.get() + margin_; }
  void place(Cell& cell);
  void load(Cell& cell);
  void paint(const Cell& cell, ByteRange range, const Fill& fill) const;
  std::byte* lend(int step, size_t number, const Format& format, const void* content);
  void call(int step, const Trial& trial);
  void record(int step, const std::function<void()>& enqueue);
  bool may_write(const Cell& cell, int step, const Trial& trial) const;
  void mirror(int step, const Trial& trial);
  void guard(int step, const Trial& trial);
  [[noreturn]] void refuse_write(const Cell& cell, int64_t byte, int step, const Trial& trial);

  const Subject& subject_;
  Node node_;
  int64_t largest_count_ = 1;
  int64_t margin_ = 0;
  int64_t slack_ = 0;
  std::deque<Cell> cells_;
  std::vector<std::vector<Cell*>> lent_;  // by step
  Memory state_;
  std::vector<std::vector<Memory>> owned_;
  std::set<std::shared_ptr<const void>> library_plans_;
  std::vector<std::unique_ptr<Graph>> graphs_;
};

// "top(0)[2, 3] is 1.5 ONE_WAY, and 2 THE_OTHER"
std::string both_values(const Gap& gap, std::string_view as_expected, std::string_view as_found);

}  // namespace mini::audit
