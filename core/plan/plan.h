// A plan is a net lowered to a flat list of steps over buffers. Making one needs no device.
#pragma once

#include <any>
#include <set>

#include "core/base/turn.h"
#include "core/net/net.h"
#include "core/net/registry.h"
#include "core/plan/update_rule.h"

namespace mini {

// Alignment changes which kernels the libraries pick, and so their sums: it never varies.
inline constexpr int64_t kAlignment = 256;

// Batches that may be on their way to the device, which also bounds how far the host runs ahead.
inline constexpr int64_t kBatchSlots = 3;

enum class Pass : uint8_t { forward, backward, update };
enum class Access : uint8_t { read, write, update };

const char* name_of(Pass pass);

// What a buffer holds, in the user's terms.
struct Content {
  enum class Kind : uint8_t { value, value_diff, param, param_diff, other };

  Kind kind = Kind::other;
  int id = -1;  // of the value or parameter
  std::string name;

  bool is_value() const { return kind == Kind::value || kind == Kind::value_diff; }
  bool is_diff() const { return kind == Kind::value_diff || kind == Kind::param_diff; }
  std::string str() const { return is_diff() ? "the gradient of " + name : name; }
};

struct Buffer {
  Content content;
  Format format;      // as first written
  std::string key;    // names memory that outlasts a pass; empty for a buffer in the arena
  bool kept = false;  // the host reads it after the pass
  int writer = -1;    // the layer whose result it is, if it is no copy and no sum

  // Set by the memory pass. A buffer that no step uses has last < 0.
  int first = 0;
  int last = -1;
  int64_t offset = 0;

  bool is_carried() const {
    return key.find("/carried/") != std::string::npos && !key.ends_with("/pending");
  }
  bool in_arena() const { return key.empty() && last >= 0; }
};

struct Operand {
  int buffer = -1;
  Format format;

  explicit operator bool() const { return buffer >= 0; }
};

struct Argument {
  Slot slot;
  Operand operand;
  Access access = Access::read;
  bool wanted = true;
};

struct Step {
  std::string name;  // the op's, or the backward stage's
  Pass pass = Pass::forward;
  int node = -1;    // in Plan::nodes: the layer that it runs or serves
  Op op = nullptr;  // null for a layer's own forward or backward
  std::vector<Argument> arguments;
  std::any constants;
  std::optional<Contract> contract;  // the one that a validator enforces
  double flops = 0;                  // where arithmetic bounds it, and not memory
  bool barrier = false;              // runs alone
  bool collective = false;           // runs only with an update, and even on a rank that has failed
  std::set<int> layers;              // of a step that fusion has made

  // Until fusion, in place of an op: the last argument, from the others.
  std::function<Term(const std::vector<Term>&)> formula;
};

struct PlanRequest {
  std::string scope;                    // tells this net's lasting buffers from another's
  std::vector<std::string> param_keys;  // where each parameter lives
  std::string shapes_suffix;  // ends the keys of buffers whose size follows the batch's shape
  Turn turn;
  bool collective = false;  // gradients and faults are shared with the other ranks
  Type type = Type::f32;    // of the ports that take any
  bool fuse = true;
  std::set<int> unfused;  // nodes that stay alone
  int64_t red_zone = 0;
  std::optional<int64_t> memory;  // that it should fit into, by computing values again
  bool backward = false;
  std::optional<UpdateRule> update;
  std::vector<std::string>
      average_keys;              // if it averages weights; a parameter that stays has its own
  bool commits_state = false;    // after each pass, for a plan with no update
  std::vector<int> kept_values;  // besides the outputs
  std::vector<int> kept_diffs;   // kept values whose gradient the host reads too
  std::vector<int> given_diffs;  // values whose gradient the caller supplies
  int judge = -1;                // the node whose scores and labels give Plan::verdicts
  bool keep_diffs = false;       // of inputs and parameters
};

struct Plan {
  std::vector<Node> nodes;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  int pass_end = 0;  // the update's steps start here
  int64_t arena_bytes = 0;
  int recomputed = 0;  // steps that run again in backward, to save memory

  // As requested.
  int64_t red_zone = 0;
  std::string shapes_suffix;
  Turn turn;
  bool collective = false;

  // What the host may write or read, by value or parameter.
  std::map<int, Operand> inputs, given_diffs, values, value_diffs, param_diffs;
  std::map<int, Operand> batches;  // by node
  Operand losses;                  // of the latest passes, as a ring
  Operand verdicts;  // for each position: its label or -1, the best class, and by how much that
                     // leads the label
  Operand clock;
  Operand loss_scale;  // by which the gradients are too large, if it trains in fp16

  bool is_custom(const Step& step) const {
    return step.op == nullptr && !nodes[step.node].type->built_in;
  }
  bool has_custom_steps() const;

  std::string layers_of(const Step& step) const;  // "conv1+relu1"
  std::string title(const Step& step) const;      // "conv1+relu1 backward weights"
  std::string str() const;
};

Plan make_plan(const Net& net, const PlanRequest& request);

// The steps that carry out one step of a layer with formulas. Its arguments are the first buffers.
Plan lower(Step step, const Node& node);

std::string history_key(const std::string& param_key, int list);

}  // namespace mini
