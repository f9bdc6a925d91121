// The layers of a prototxt that belong to one phase, in one form whichever form the file has.
#pragma once

#include <optional>
#include <set>

#include "core/config/layer_traits.h"
#include "core/config/options.h"
#include "core/config/phase.h"

namespace mini {

// What decides which layers take part.
struct NetState {
  Phase phase = Phase::test;
  std::optional<int> level;
  std::vector<std::string> stages;

  // Lays a `state`, `train_state` or `test_state` block over this one. Stages add up.
  NetState overlaid_with(const Options& block) const;
};

struct ParamSpec {
  std::string shared_name;
  bool permissive = false;  // sharers need only agree in count
  std::optional<float> lr_mult;
  std::optional<float> decay_mult;
};

void declare_traits(const std::string& type, const LayerTraits& traits);

struct Recipe;

struct LayerSpec {
  std::string name;
  std::string type;
  std::vector<std::string> bottoms;
  std::vector<std::string> tops;
  std::vector<float> loss_weights;
  std::vector<int64_t> propagate_down;
  std::vector<ParamSpec> params;
  Phase phase = Phase::test;
  bool frozen = false;  // neither its weights nor its statistics may change
  bool legacy = false;  // from `layers { ... }`
  Options options;
  std::set<std::string> silenced_tops;  // that nothing but Silence reads

  // Set where trained weights are asked for answers: how they were fed, which may be empty.
  std::shared_ptr<const Recipe> trained;

  // Those that its type declares. A type that does not exist here has those that Caffe gives it.
  LayerTraits traits() const;

  // A modern layer with the blocks of options that a deploy net needs, and nothing else.
  Options deployed_blocks() const;

  // Names this layer in a report, unless the report has a layer or a place already.
  void blame(Report& report) const;
};

std::vector<LayerSpec> select_layers(const Options& net, const NetState& given);

// If the net makes the blob that an unknown-blob report misses, but too late or in a layer that
// takes no part, the report then says so.
void explain_absent_blob(const Options& net, const std::vector<LayerSpec>& selected,
                         Report& report);

}  // namespace mini
