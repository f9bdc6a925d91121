#include "core/net/net.h"

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/data/source.h"

namespace mini {

void require_no_inputs(const Net& net, const std::string& help) {
  for (const int id : net.inputs()) {
    Report report{.code = Code::config_invalid,
                  .message = cat("nothing fills the input ", net.values[id].name),
                  .help = help};
    net.nodes[net.values[id].producer].spec.blame(report);
    throw Error(report);
  }
}

bool Net::varies() const {
  return std::any_of(nodes.begin(), nodes.end(), [](const Node& node) {
    return node.batches || (node.source && node.source->varies());
  });
}

int Net::value_named(const std::string& blob) const {
  if (const auto found = blobs.find(blob); found != blobs.end()) return found->second;
  std::vector<std::string> known;
  known.reserve(blobs.size());
  for (const auto& entry : blobs) known.push_back(entry.first);
  throw Error(
      {.code = Code::unknown_blob,
       .message = cat("there is no blob \"", blob, '"'),
       .help = suggest(blob, known, "a blob is a top of an earlier layer in the same phase"),
       .blob = blob});
}

std::vector<int> Net::inputs() const {
  std::vector<int> ids;
  for (int id = 0; id < std::ssize(values); ++id) {
    const Node& producer = nodes[values[id].producer];
    if (producer.is_input && !producer.batches) ids.push_back(id);
  }
  return ids;
}

std::vector<std::string> Net::input_names() const {
  std::vector<std::string> names;
  for (const int id : inputs()) names.push_back(values[id].name);
  return names;
}

int Net::behind_aliases(int value) const {
  while (nodes[values[value].producer].aliases()) {
    const Node& node = nodes[values[value].producer];
    value = node.bottoms[std::ranges::find(node.tops, value, &PortSpec::id)->alias_of].id;
  }
  return value;
}

const Node* Net::source_of(int value) const {
  const Node* origin = origin_of(value);
  return origin != nullptr && origin->source ? origin : nullptr;
}

const Node* Net::origin_of(int value) const {
  const auto is_given = [](const Node& node) { return node.is_input && !node.batches; };
  if (values[value].shape.rank() == 0) return nullptr;
  const int64_t rows = values[value].shape[0];
  const Node* found = nullptr;
  std::set<int> seen = {value};
  for (std::vector<int> open = {value}; !open.empty();) {
    const Value& at = values[open.back()];
    open.pop_back();
    const Node& node = nodes[at.producer];
    if (node.bottoms.empty() && !node.source && !node.is_input) continue;  // a constant
    const bool mixed = rows > 1 && !node.is_input && (node.mixes_rows || !node.type->built_in);
    if (mixed || at.shape.rank() == 0 || at.shape[0] != rows) return nullptr;
    if (node.bottoms.empty()) {
      if (found != nullptr && found != &node && !(is_given(*found) && is_given(node)))
        return nullptr;
      found = &node;
    }
    for (const PortSpec& bottom : node.bottoms) {
      if (seen.insert(bottom.id).second) open.push_back(bottom.id);
    }
  }
  return found;
}

}  // namespace mini
