// A layer in its net, with everything that its set-up declared.
#pragma once

#include <any>
#include <deque>

#include "core/config/layer_spec.h"
#include "core/net/contract.h"
#include "core/net/layer.h"
#include "core/net/setup.h"

namespace mini {

class Source;
struct Net;

using AxisOrigins = std::vector<std::shared_ptr<const Origin>>;

// What set-up demanded of a shape, which it checked at once. It is kept for the manual.
struct ShapeContract {
  int least_axes = 0;
  bool no_more_axes = false;
  int like_bottom = -1;
};

struct PortSpec {
  enum class LayoutRule : uint8_t { plain, channels_last, any };

  int id = -1;  // of the net's value or parameter
  Shape shape;
  Shape seen;  // by the layer's kernels
  AxisOrigins origins;
  bool declared = false;

  Type type = Type::f32;
  bool any_type = false;
  bool f32_gradient = false;
  LayoutRule layout = LayoutRule::plain;

  bool gradient = true;
  bool updated = false;
  bool carried = false;
  bool lasting = false;  // scratch that keeps its value, with no pending copy
  ShapeContract shape_contract;
  std::vector<Contract> contracts;
  int alias_of = -1;  // a bottom's number
  bool time_first = false;
  std::optional<std::array<float, 2>> bounds;  // of a top

  // Of a parameter.
  std::string name;
  Filler filler;
  std::shared_ptr<const Array> start;        // in place of the filler
  std::optional<float> if_absent;            // from a file that stores parameters by name
  std::optional<Report> if_trained_at_zero;  // a warning, if no file gives it other values
  std::optional<Report> if_all_zeros;        // what is wrong with weights that hold only zeros here
};

struct Stage {
  std::string name;
  std::vector<Slot> reads;
  std::vector<Slot> writes;
};

// When a custom layer is audited, and how far.
enum class Scrutiny : uint8_t { none, usual, thorough };

struct Node {
  LayerSpec spec;
  const LayerType* type = nullptr;
  std::shared_ptr<Layer> layer;
  std::shared_ptr<const Layer> first;  // in a net that is set up again
  Random random;

  std::deque<PortSpec> bottoms, tops, params, scratch;
  std::vector<Stage> stages;
  bool formulas = false;
  bool is_loss = false;
  bool is_repeat = false;  // the layer before, applied to its next bottom

  bool mixes_rows = false;  // row i of a top need not come from row i of the bottoms
  bool estimates_gradient = false;
  Scrutiny scrutiny = Scrutiny::usual;
  void (*reword)(Report&) = nullptr;  // the audit's findings, for a layer that is not C++
  std::optional<DeviceKind> only_on;
  bool flat_at_zero = false;      // no gradient passes it while its input is all zeros
  bool adds_bottoms = false;      // so one that is all zeros does no harm
  int64_t cache_size = 0;         // as NetRequest has it
  int64_t most_tokens = 0;        // of a table of positions
  int64_t upsampling_groups = 0;  // of a Deconvolution

  // For chunk_losses(). Of a product, the axis of its weights that counts the outputs. Of a loss
  // that can take its scores some rows at a time, what the op "loss_in_chunks" has to know.
  int outputs_axis = -1;
  std::any in_chunks;

  // Data layers read `batch_size` records of a source. An Input's tops are filled by the caller,
  // or from its own `batches`, and either may give them other shapes.
  std::shared_ptr<const Source> source;
  int64_t batch_size = 0;
  bool is_input = false;
  Batches batches;
  std::vector<std::optional<Shape>> given_shapes;

  const Net* net = nullptr;          // during set-up: the layers before this one
  std::vector<double> label_counts;  // by class, if a loss has asked its dataset

  std::vector<Report> warnings;
  int number = 0;  // in its net

  PortSpec& port(Slot slot);
  const PortSpec& port(Slot slot) const;
  bool aliases() const { return !tops.empty() && tops[0].alias_of >= 0; }

  bool has_gpu_code() const { return (formulas || type->gpu_code) && only_on != DeviceKind::cpu; }

  // Runs the layer's set-up, given the bottoms' ids and shapes, and checks what it declared.
  void set_up();
};

}  // namespace mini
