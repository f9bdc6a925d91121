// What an operator's import is given: its node of the graph, and the net that is being drafted.
//
// An import is registered for a pattern, such as "Relu" or "Mul(x, Sigmoid(x))". In a pattern a
// name stands for any tensor, $name for a constant, and #name for a constant with one value. A
// number matches itself, and name=Op(...) names a node's result. The most particular pattern is
// tried first. An import that refuses, or leaves an attribute or an input unread, makes way for the
// next.
#pragma once

#include <set>

#include "core/base/text.h"
#include "core/import/model_file.h"
#include "core/import/net_draft.h"
#include "core/net/layer.h"

namespace mini {

// The graph as far as it has been read.
struct GraphSoFar {
  const OnnxModel& model;
  NetDraft net;
  std::map<std::string, Given> known;
  std::map<std::string, const OnnxNode*> makers;
};

class OnnxReader {
 public:
  // What one attempt has matched and read.
  struct Attempt {
    std::map<std::string, std::string> tensors;  // by their names in the pattern
    std::set<const OnnxNode*> nodes;
    std::set<std::pair<const OnnxNode*, std::string>> read;
    std::map<int, Given> outputs;
  };

  OnnxReader(GraphSoFar& reading, const OnnxNode& node, Attempt& attempt)
      : net(reading.net), reading_(reading), node_(node), attempt_(attempt) {}

  NetDraft& net;

  const std::string& type() const { return node_.type; }
  int64_t opset() const { return reading_.model.opset; }

  int inputs() const { return static_cast<int>(node_.inputs.size()); }
  bool has(int input) const { return input < inputs() && !node_.inputs[input].empty(); }
  const Given& in(int input = 0) const;
  double scalar(int input, double otherwise) const;

  const Given& operator[](const std::string& name) const;  // a tensor of the pattern
  double scalar(const std::string& name) const { return (*this)[name][0]; }
  bool has_node(const std::string& name) const { return attempt_.tensors.contains(name); }
  OnnxReader of(const std::string& name) const;  // the node that gives it

  // If that tensor is made as the pattern says, its name passes to the pattern's tensor `_`.
  bool peel(const std::string& name, const std::string& pattern);

  bool has(const std::string& attribute) const { return node_.attributes.contains(attribute); }
  const OnnxAttribute* attribute(const std::string& name) const;
  int64_t integer(const std::string& name, std::optional<int64_t> otherwise = {}) const;
  double real(const std::string& name, double otherwise) const;
  std::string text(const std::string& name, const std::string& otherwise) const;
  Integers integers(const std::string& name, const Integers& otherwise = {}) const;
  void expect(const std::string& name, int64_t value) const;  // if it is given

  // A list that older opsets give as an attribute, and newer ones as an input.
  std::optional<Integers> list(const std::string& name, int input) const;

  int outputs() const { return static_cast<int>(node_.outputs.size()); }
  void out(int output, Given value) {
    attempt_.outputs[output] = std::move(value);
  }  // beyond the first

  void require_all_read() const;

 private:
  const Given& tensor(const std::string& name) const;

  GraphSoFar& reading_;
  const OnnxNode& node_;
  Attempt& attempt_;
};

using Importer = std::function<Given(OnnxReader&)>;  // gives the first output
bool register_import(const std::vector<std::string>& patterns, const Importer& importer);

std::vector<std::string> imported_operators();

// Puts the node's outputs among the known ones. Otherwise it gives the reason, which is empty if an
// input is at fault.
std::optional<std::string> import_node(GraphSoFar& reading, const OnnxNode& node);

// Of an operator that works element by element, on constants. Nothing, for any other.
std::optional<Given> folded(OnnxReader& r, const Givens& operands);
bool is_folded(const std::string& type);

}  // namespace mini

#define MINI_REGISTER_IMPORT(...) MINI_AT_START_UP = ::mini::register_import(__VA_ARGS__)
