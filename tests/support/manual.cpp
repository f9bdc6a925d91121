#include "tests/support/manual.h"

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "tests/support/nets.h"
#include "tests/support/options_used.h"

namespace mini {
namespace {

std::string words_for(const Contract& contract) {
  const std::string ignored = contract.ignore_option.empty() ? "" : ", or `ignore_label`";
  const Domain& domain = contract.domain;
  switch (contract.kind) {
    case Contract::Kind::labels: return "holds class numbers" + ignored;
    case Contract::Kind::indices:
      return contract.origin ? cat("holds indices below `", contract.origin->option, '`')
                             : "holds indices";
    case Contract::Kind::targets:
      return cat("lies in [", domain.low, ", ", domain.high, ']', ignored);
    case Contract::Kind::mask: return "is a mask, with a 1 in each row";
    case Contract::Kind::range: return "lies in the function's domain";
    default: return "is finite";
  }
}

// What a type's examples have shown. A rule on shapes counts only as far as all of them agree.
class Entry {
 public:
  void add(const Node& node) {
    for (const OptionUse& use : options_used(node.spec.options)) {
      const bool of_inputs = use.block == "input_param" && !node.is_input;
      const bool refused = use.field.ends_with("_param") || use.field == "emit_constraint";
      if (of_inputs || refused) continue;
      OptionUse& known = blocks_[use.block].try_emplace(use.position, use).first->second;
      known.found_absent |= use.found_absent;
      known.took_default |= use.took_default;
    }
    for (size_t i = 0; i < node.bottoms.size(); ++i) {
      const PortSpec& port = node.bottoms[i];
      if (i == bottoms_.size()) bottoms_.push_back({port.shape_contract});
      ShapeContract& shape = bottoms_[i].shape;
      const ShapeContract& also = port.shape_contract;
      shape.no_more_axes &= also.no_more_axes && also.least_axes == shape.least_axes;
      shape.least_axes = std::min(shape.least_axes, also.least_axes);
      if (shape.like_bottom != also.like_bottom) shape.like_bottom = -1;
      for (const Contract& contract : port.contracts)
        bottoms_[i].values.insert(words_for(contract));
    }
  }

  std::string options() const {
    std::vector<std::string> lines;
    for (const auto& [block, uses] : blocks_) {
      std::vector<std::string> fields;
      for (const auto& [position, use] : uses) {
        const bool bare = use.default_text.empty() || (use.found_absent && !use.took_default);
        fields.push_back(use.hint ? cat('*', use.field, '*')
                                  : cat('`', use.field, bare ? "" : ": ", use.default_text, '`'));
      }
      lines.push_back(cat("- Options of `", block, "`: ", join(fields), ".\n"));
    }
    return join(lines, "");
  }

  std::string contracts() const {
    std::vector<std::string> lines;
    for (size_t i = 0; i < bottoms_.size(); ++i) {
      const ShapeContract& shape = bottoms_[i].shape;
      std::vector<std::string> rules;
      if (shape.like_bottom >= 0) {
        rules.push_back(cat("has the shape of bottom ", shape.like_bottom));
      } else if (shape.least_axes > 0) {
        rules.push_back(cat("has ", shape.no_more_axes ? "" : "at least ", shape.least_axes,
                            shape.least_axes == 1 ? " axis" : " axes"));
      }
      rules.insert(rules.end(), bottoms_[i].values.begin(), bottoms_[i].values.end());
      lines.push_back(join(rules, " and "));
    }
    size_t alike = lines.size();  // the bottoms from here on have the rules of the one before
    while (alike > 1 && lines[alike - 1] == lines[alike - 2]) --alike;
    std::string text;
    for (size_t i = 0; i < alike; ++i) {
      const bool rest = i + 1 == alike && alike < lines.size();
      const std::string who = !rest    ? cat("Bottom ", i)
                              : i == 0 ? "Each bottom"
                                       : cat("Each bottom from ", i, " on");
      if (!lines[i].empty()) text += cat("- ", who, ' ', lines[i], ".\n");
    }
    return text;
  }

 private:
  struct Bottom {
    ShapeContract shape;
    std::set<std::string> values;
  };

  std::map<std::string, std::map<int, OptionUse>> blocks_;
  std::vector<Bottom> bottoms_;
};

std::string shapes_of(const char* what, const std::deque<PortSpec>& ports) {
  std::vector<std::string> shapes;
  for (const PortSpec& port : ports)
    shapes.push_back(cat(port.name.empty() ? "" : '`' + port.name + "` ", '`', port.shape, '`'));
  return shapes.empty() ? "" : cat(' ', what, shapes.size() > 1 ? "s: " : ": ", join(shapes), '.');
}

std::string opening_of(const LayerCase& example, const Node& node) {
  return cat("\n## ", example.type, "\n\n", node.type->description, "\n\n- Example: `type: '",
             example.type, '\'', example.options.empty() ? "" : " ", example.options, "`.",
             shapes_of("Bottom", node.bottoms), shapes_of("Top", node.tops),
             shapes_of("Parameter", node.params), '\n');
}

}  // namespace

std::string layer_entries(const std::vector<LayerCase>& cases) {
  std::map<std::string, std::pair<std::string, Entry>> entries;
  for (const LayerCase& c : cases) {
    const Net net = net_from(c.net());
    auto& [opening, entry] = entries[lower_case(c.type)];
    if (opening.empty()) opening = opening_of(c, net.nodes.back());
    entry.add(net.nodes.back());
  }
  std::string text;
  for (const auto& [type, parts] : entries)
    text += parts.first + parts.second.options() + parts.second.contracts();
  return text;
}

}  // namespace mini
