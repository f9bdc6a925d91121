// The tops of a net's data layers, what the net does with each, and bounded walks over their
// records.
#pragma once

#include <chrono>

#include "core/data/source.h"
#include "core/net/net.h"

namespace mini::health {

struct Column {
  const Node* data = nullptr;
  int top = 0;
  const Node* judge = nullptr;         // the layer that takes it for labels or targets
  const Contract* contract = nullptr;  // that layer's, if it has one

  const Source& source() const { return *data->source; }
  const std::string& blob() const { return data->spec.tops[top]; }
  Array at(int64_t position) const { return source().top(position, top); }
  bool holds_classes() const {
    return contract != nullptr && contract->kind == Contract::Kind::labels;
  }
  bool ignores(float label) const {
    return contract != nullptr && contract->domain.ignores && label == contract->domain.ignored;
  }
};

std::vector<Column> inputs_of(const Net& net);   // what weights are applied to
std::vector<Column> targets_of(const Net& net);  // what a loss or a score compares with

// A limit on time that several walks share. An exact one has no limits.
class Budget {
 public:
  Budget(double seconds, bool exact);

  // Shows `visit` up to `most` positions, in an order of which any start is a fair sample, until it
  // returns false. Records that cannot be read are left to the run. Gives how many it has shown.
  int64_t walk(const Source& source, int64_t most, const std::function<bool(int64_t)>& visit) const;
  Budget share(double of_what_is_left) const;
  bool is_spent() const { return !exact_ && std::chrono::steady_clock::now() > end_; }
  bool is_exact() const { return exact_; }

 private:
  std::chrono::steady_clock::time_point end_;
  bool exact_;
};

// What is left of a record's key without its folder, its ending and a converter's running number.
std::string name_in_key(const std::string& key);

}  // namespace mini::health
