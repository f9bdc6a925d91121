// What a layer declares before anything runs: shapes, parameters, contracts and formats.
#pragma once

#include <optional>

#include "core/config/options.h"
#include "core/config/phase.h"
#include "core/net/filler.h"
#include "core/net/slot.h"
#include "core/tensor/array_view.h"
#include "core/tensor/tensor.h"

namespace mini {

class Layer;
struct Node;
struct PortSpec;
class Setup;

// One bottom, top, parameter or scratch buffer. Declarations chain.
// NOLINTBEGIN(*-use-nodiscard)
class Port {
 public:
  Port(Node& node, Slot slot) : node_(&node), slot_(slot) {}

  Shape shape() const;
  int rank() const { return shape().rank(); }
  int64_t count() const { return shape().count(); }
  Extent dim(int axis) const;  // a negative axis counts from the end

  // The axis that an option names, counted from 0; shape-mismatch if this blob has none such.
  int axis(const Options& options, std::string_view field) const;

  operator Slot() const { return slot_; }
  Slot diff() const { return slot_.diff(); }

  // Contracts on shapes, checked at once.
  Port rank(int axes) const;
  Port min_rank(int axes) const;
  Port shaped(const Shape& expected, const std::string& help) const;
  Port shaped_like(const Port& other) const;
  [[noreturn]] void mismatch(const std::string& message, const std::string& help,
                             const std::optional<Shape>& expected = {}) const;

  // Contracts on a bottom's values, checked on the device before the layer runs.
  // Labels and indices have no gradient. `options` is the block that may hold an ignore_label.
  Port indices_below(const Extent& limit) const;
  Port labels_below(const Extent& classes) const;
  Port labels_below(const Extent& classes, const Options& options, std::string_view block) const;
  Port probabilities(const Options& options, std::string_view block) const;  // targets in [0, 1]
  Port mask() const;  // ones and zeros, with a one in each run along the last axis
  Port within(float low, float high, const std::string& help) const;  // in debug mode and replay
  Port finite() const;

  Port no_gradient() const;

  // Of a parameter, which programs then find as LAYER.NAME as well as by its number.
  Port named(const std::string& name) const;

  Port time_first() const;  // a bottom whose axis 0 is time, and whose axis 1 is the batch

  // A parameter that forward changes, as it does statistics. It changes a pending copy, which
  // becomes the parameter only if the iteration has no fault.
  Port updated_by_forward() const;

  // Scratch that starts at zero and keeps its value from pass to pass, as recurrent state does.
  // Forward changes a pending copy here too, so backward does not find the old value in it.
  Port carried() const;

  Port sized_by(int axis, const Extent& extent) const;  // names the option behind a top's axis

  Port bounded(float low, float high) const;  // a top that the layer squashes into this range

  // Formats. Without these a layer sees plain f32, and the plan converts.
  Port any_type() const;        // f32 or bf16, the same for all of the layer's ports that say so
  Port f32_gradient() const;    // of an any_type() parameter
  Port typed(Type type) const;  // of scratch
  Port channels_last() const;
  Port any_layout() const;                 // that of the layer's first bottom that says so
  Port seen_as(const Shape& other) const;  // the same elements under another shape

  // A top that is a bottom under another name or shape. If one top is, all must be, and the layer
  // runs no code.
  Port aliases(const Port& bottom) const;

 private:
  PortSpec& spec() const;
  std::string name() const;

  Node* node_;
  Slot slot_;
};
// NOLINTEND(*-use-nodiscard)

class Setup {
 public:
  explicit Setup(Node& node) : node_(node) {}

  Phase phase() const;
  Options options(std::string_view block) const;  // options("pooling_param")

  // As the prototxt gives them. Using more, or fewer, is reported as the user's mistake.
  int bottom_count() const;
  int top_count() const;

  Port bottom(int i);
  Port top(int i, const Shape& shape);
  Port top(int i) { return {node_, {Role::top, i}}; }  // that has been declared
  Port loss();  // top 0, with no axes and loss weight 1 unless the prototxt gives another

  // These are numbered in the order of the calls.
  Port param(const Shape& shape, const Filler& filler);
  Port param(const Shape& shape, const Options& filler) {
    return param(shape, Filler::from(filler, shape));
  }
  Port param(const Array& start);
  Port scratch(const Shape& shape);  // written by forward, kept for backward

  // By default backward may read everything. Naming less frees memory sooner. Parameters and the
  // tops' gradients need not be named.
  void backward_reads(const std::vector<Slot>& slots);

  // Splits backward into steps that are dropped when not needed, and may run side by side.
  // backward() is called for each, and Run::stage() tells which. Scratch that a stage writes is
  // not written by forward.
  void backward_stage(const std::string& name, const std::vector<Slot>& reads,
                      const std::vector<Slot>& writes);

  // forward() and backward() only compute with terms. The plan then fuses them with their
  // neighbours, and writes their kernels for both devices.
  void formulas();

  // The layer has no bottoms, and no forward(): the host makes its tops, batch after batch. They
  // may have other shapes than set-up gave them.
  void makes_batches(Batches batches);

  // When the net is set up again for other shapes, the layer as it was first set up. Else null.
  const Layer* first() const;

  // What the warnings reason from.
  void flat_at_zero();  // zeros stay zeros, and no gradient passes them
  void adds_bottoms();  // so one that is all zeros does no harm
  void warn(Report warning);

  // What the audit would otherwise take for a mistake.
  void mixes_samples();       // one sample's output depends on the others of its batch
  void estimates_gradient();  // backward is not the derivative of forward
  // On the other device a CPU layer runs between copies, and a GPU layer is refused.
  void runs_only_on(DeviceKind device);

  Node& node() const { return node_; }  // opaque outside minitrain

 private:
  Node& node_;
};

}  // namespace mini
