#include "tests/support/manual.h"

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/config/usage.h"
#include "tests/support/nets.h"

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
    case Contract::Kind::range: return "lies in the function's domain";
    default: return "is finite";
  }
}

// What a type's examples have shown. A rule on shapes counts only as far as all of them agree.
class Row {
 public:
  void add(const Node& node) {
    for (const OptionUse& use : options_used(node.spec.options)) {
      const bool of_inputs = use.block == "input_param" && !node.is_input;
      const bool refused = use.field.ends_with("_param") || use.field == "emit_constraint";
      if (!of_inputs && !refused) blocks_[use.block][use.position] = use;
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
        const bool bare = use.default_text.empty();
        fields.push_back(use.hint ? cat('*', use.field, '*')
                                  : cat('`', use.field, bare ? "" : ": ", use.default_text, '`'));
      }
      lines.push_back(cat("**", block, "** ", join(fields)));
    }
    return join(lines, "<br>");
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
      if (!rules.empty()) lines.push_back(cat("bottom ", i, ' ', join(rules, " and ")));
    }
    return join(lines, "<br>");
  }

 private:
  struct Bottom {
    ShapeContract shape;
    std::set<std::string> values;
  };

  std::map<std::string, std::map<int, OptionUse>> blocks_;
  std::vector<Bottom> bottoms_;
};

}  // namespace

std::string layer_table(const std::vector<std::string>& prototxts) {
  std::map<std::string, Row> rows;
  for (const std::string& prototxt : prototxts) {
    const Net net = net_from(prototxt);
    rows[net.nodes.back().spec.type].add(net.nodes.back());
  }
  std::string table = "| layer | options | contracts |\n| --- | --- | --- |\n";
  for (const auto& [type, row] : rows)
    table += cat("| ", type, " | ", row.options(), " | ", row.contracts(), " |\n");
  return table;
}

}  // namespace mini
