#include "core/graph/net.h"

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

void throw_if_any(std::vector<Report> problems) {
  if (problems.empty()) return;
  std::set<std::string> seen = {problems[0].text()};
  std::vector<Report> further;
  for (const Report& problem : problems) {
    if (seen.insert(problem.text()).second) further.push_back(problem);
  }
  Error error(problems[0]);
  error.further = std::move(further);
  throw std::move(error);
}

bool Net::varies() const {
  return std::any_of(nodes.begin(), nodes.end(),
                     [](const Node& node) { return node.source && node.source->varies(); });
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
    if (nodes[values[id].producer].is_input) ids.push_back(id);
  }
  return ids;
}

const Node* Net::source_of(int value) const {
  const Shape& shape = values[value].shape;
  if (shape.rank() == 0) return nullptr;
  for (;;) {
    const Value& at = values[value];
    const Node& node = nodes[at.producer];
    if (at.shape.rank() == 0 || at.shape[0] != shape[0]) return nullptr;
    if (node.source) return &node;
    if (node.bottoms.empty()) return nullptr;
    value = node.bottoms[0].id;
  }
}

}  // namespace mini
