#include "core/import/pattern.h"

#include <cctype>
#include <cmath>

#include "core/base/halves.h"

namespace mini {
namespace {

using Attempt = OnnxReader::Attempt;
using Open = std::vector<std::pair<const NodePattern*, std::string>>;

NodePattern parse_from(std::string_view& rest) {
  const auto skips = [&](char c) {
    while (rest.starts_with(' ')) rest.remove_prefix(1);
    if (!rest.starts_with(c)) return false;
    rest.remove_prefix(1);
    return true;
  };
  NodePattern p{skips('$')   ? NodePattern::Kind::constant
                : skips('#') ? NodePattern::Kind::uniform
                             : NodePattern::Kind::any};
  const std::string word(rest.substr(0, rest.find_first_of("(),=")));
  rest.remove_prefix(word.size());
  if (skips('=')) p = parse_from(rest);
  if (std::isdigit(word[0]) != 0)
    return {.kind = NodePattern::Kind::number, .number = std::stod(word)};
  if (std::isupper(word[0]) == 0) {
    p.name = word;
    return p;
  }
  p = {NodePattern::Kind::node, "", word.substr(0, word.find('.')), word.ends_with(".1") ? 1 : 0};
  while (skips(p.inputs.empty() ? '(' : ',')) p.inputs.push_back(parse_from(rest));
  MINI_CHECK(p.inputs.empty() || skips(')'));
  return p;
}

// Constants that were rounded to 16 bits still count as what they stand for.
bool fits_leaf(const NodePattern& p, const GraphSoFar& reading, const std::string& tensor) {
  if (p.kind == NodePattern::Kind::any) return true;
  const auto found = reading.known.find(tensor);
  if (found == reading.known.end() || !found->second.is_constant()) return false;
  if (p.kind == NodePattern::Kind::constant) return true;
  const std::optional<double> value = found->second.uniform();
  if (!value || p.kind == NodePattern::Kind::uniform) return value.has_value();
  const bool rounded = static_cast<float>(Fp16(static_cast<float>(p.number))) == *value;
  return found->second.count() == 1 && (rounded || std::abs(*value - p.number) <= 1e-6 * p.number);
}

bool match_all(const GraphSoFar& reading, Open open, Attempt& attempt) {
  if (open.empty()) return true;
  const auto [p, tensor] = open.back();
  open.pop_back();
  Attempt tried = attempt;
  if (!p->name.empty() && tried.tensors.try_emplace(p->name, tensor).first->second != tensor)
    return false;
  const OnnxNode* node = nullptr;
  if (p->kind == NodePattern::Kind::node) {
    const auto maker = reading.makers.find(tensor);
    if (maker == reading.makers.end()) return false;
    node = maker->second;
    if (node->type != p->type || node->inputs.size() < p->inputs.size() ||
        std::ssize(node->outputs) <= p->output || node->outputs[p->output] != tensor)
      return false;
    tried.nodes.insert(node);
  } else if (!fits_leaf(*p, reading, tensor)) {
    return false;
  }
  const bool commutes =
      p->inputs.size() == 2 && (p->type == "Add" || p->type == "Mul" || p->type == "And");
  for (size_t turn = 0; turn < (commutes ? 2 : 1); ++turn) {
    Open further = open;
    for (size_t i = 0; i < p->inputs.size(); ++i) {
      further.emplace_back(&p->inputs[i], node->inputs[i ^ turn]);
      tried.read.emplace(node, cat("input ", i));
    }
    if (!match_all(reading, further, tried)) continue;
    attempt = std::move(tried);
    return true;
  }
  return false;
}

}  // namespace

NodePattern NodePattern::parse(std::string_view text) {
  NodePattern pattern = parse_from(text);
  MINI_CHECK(text.empty());
  return pattern;
}

int NodePattern::weight() const {
  int total = static_cast<int>(kind);
  for (const NodePattern& input : inputs) total += input.weight();
  return total;
}

bool NodePattern::matches(const GraphSoFar& reading, const std::string& tensor,
                          Attempt& attempt) const {
  return match_all(reading, {{this, tensor}}, attempt);
}

}  // namespace mini
