// From a draft to the layers of a prototxt: those that are needed, under the model's own names.
#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/import/net_draft.h"

namespace mini {
namespace {

bool is_one_of(const std::string& type, const char* types) {
  return std::ranges::count(split(types, ' '), type) > 0;
}

bool holds_an_operand(const std::string& type) { return is_one_of(type, "Parameter Bias Scale"); }

// "fc" of "fc.weight". Exporters make up names for the tensors that they have worked out.
std::string name_from(const std::string& type, const Givens& weights) {
  for (const Given& weight : weights) {
    const std::string& name = weight.name;
    for (const std::string ending : {".weight", "_weight", ".bias", "_bias"}) {
      if (name.ends_with(ending)) return name.substr(0, name.size() - ending.size());
    }
    if (holds_an_operand(type) && weight.learnt && !name.starts_with("onnx::") &&
        !name.starts_with("val_") && name.find_first_not_of("0123456789") != std::string::npos)
      return name;
  }
  return "";
}

class Names {
 public:
  void reserve(const std::string& name) { taken_.insert(name); }

  std::string first_free(const std::string& wish, const std::string& scope,
                         const std::string& type) {
    if (!wish.empty() && taken_.insert(wish).second) return wish;
    const std::string stem = (scope.empty() ? "" : scope + '.') + lower_case(type);
    std::string name = stem;
    for (int& n = uses_[stem]; !taken_.insert(name).second;) name = cat(stem, '_', ++n + 1);
    return name;
  }

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> uses_;
};

Array array_of(const Given& constant) {
  Array array = Array::zeros(constant.shape);
  for (int64_t i = 0; i < std::ssize(array.values); ++i)
    array.values[i] = static_cast<float>(constant[i]);
  return array;
}

}  // namespace

std::vector<NetDraft::Entry> NetDraft::needed(const std::vector<int>& outputs) const {
  std::set<int> wanted(outputs.begin(), outputs.end());
  std::vector<Entry> kept;
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    if (entry->type != "Input" &&
        std::ranges::none_of(entry->tops, [&](int top) { return wanted.contains(top); }))
      continue;
    wanted.insert(entry->bottoms.begin(), entry->bottoms.end());
    kept.push_back(*entry);
  }
  return {kept.rbegin(), kept.rend()};
}

// Parts of one blob that do not overlap become the tops of one layer.
std::vector<NetDraft::Entry> NetDraft::with_slices_joined(const std::vector<Entry>& entries) {
  std::vector<Entry> joined;
  std::set<int> made;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    if (made.contains(entry->tops[0])) continue;
    Entry& slice = joined.emplace_back(*entry);
    if (!slice.part) continue;
    const auto axis = static_cast<int>((*slice.part)[0]);
    std::map<int64_t, int> parts;  // by start
    for (auto other = entry; other != entries.end(); ++other) {
      const int top = other->tops[0];
      if (!other->part || other->bottoms != slice.bottoms || (*other->part)[0] != axis) continue;
      const int64_t first = (*other->part)[1];
      const auto overlaps = [&](const auto& part) {
        return part.first < first + shapes_[top][axis] &&
               first < part.first + shapes_[part.second][axis];
      };
      if (std::ranges::none_of(parts, overlaps) && made.insert(top).second) parts[first] = top;
    }
    slice.tops.clear();
    if (axis != 1) slice.options.set("slice_param.axis", axis);
    for (int64_t at = 0; at < shapes_[slice.bottoms[0]][axis];) {
      if (at > 0) slice.options.add("slice_param.slice_point", at);
      const auto next = parts.lower_bound(at);
      const int64_t end = next == parts.end() ? shapes_[slice.bottoms[0]][axis] : next->first;
      slice.tops.push_back(end == at ? next->second : new_blob({}));
      at = end == at ? at + shapes_[next->second][axis] : end;
    }
  }
  return joined;
}

std::vector<ImportedLayer> NetDraft::finish(
    const std::vector<std::pair<std::string, Given>>& outputs) {
  std::vector<int> ends;
  for (const auto& [name, value] : outputs) {
    scope = name;
    ends.push_back(stored(value).blob);
  }
  std::vector<Entry> all = with_slices_joined(needed(ends));
  std::set<int> read;
  for (const Entry& entry : all) read.insert(entry.bottoms.begin(), entry.bottoms.end());

  // An output of a net is a blob that nothing reads.
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = outputs[i].first;
    if (const auto own = names_.find(ends[i]); own != names_.end() && own->second == name) continue;
    if (names_.contains(ends[i]) || read.contains(ends[i]) ||
        std::ranges::count(ends, ends[i]) > 1) {
      read.insert(ends[i]);
      all.push_back({"Split", name, {ends[i]}, {ends[i] = new_blob({})}});
    }
    names_[ends[i]] = name;
  }
  Entry silence{"Silence"};
  for (const Entry& entry : all) {
    for (const int top : entry.tops) {
      if (!read.contains(top) && std::ranges::count(ends, top) == 0) silence.bottoms.push_back(top);
    }
  }
  if (!silence.bottoms.empty()) all.push_back(silence);

  // Layers with weights choose their names first.
  Names names;
  for (const auto& entry : names_) names.reserve(entry.second);
  std::vector<ImportedLayer> layers(all.size());
  for (const bool weighted : {true, false}) {
    for (size_t i = 0; i < all.size(); ++i) {
      const Entry& entry = all[i];
      if (entry.weights.empty() == weighted) continue;
      std::string wish = name_from(entry.type, entry.weights);
      if (wish.empty() && !is_one_of(entry.type, "Reshape Permute Slice Tile Split"))
        wish = entry.scope;
      layers[i].name =
          entry.type == "Input" ? wish : names.first_free(wish, entry.scope, entry.type);
    }
  }
  for (size_t i = 0; i < all.size(); ++i) {
    const Entry& entry = all[i];
    ImportedLayer& layer = layers[i];
    layer.type = entry.type;
    layer.options = entry.options;
    layer.parameters = entry.parameters;
    for (const int bottom : entry.bottoms) layer.bottoms.push_back(names_.at(bottom));
    for (const int top : entry.tops) {
      if (!names_.contains(top))
        names_[top] = entry.tops.size() == 1
                          ? layer.name
                          : names.first_free("", layer.name, cat(layer.tops.size()));
      layer.tops.push_back(names_[top]);
    }
    for (const Given& weight : entry.weights) layer.weights.push_back(array_of(weight));
    if (!holds_an_operand(entry.type) || std::ranges::all_of(entry.weights, &Given::learnt))
      continue;
    for (const Given& weight : entry.weights)
      layer.options.add("param.lr_mult", weight.learnt ? 1 : 0);
  }
  return layers;
}

}  // namespace mini
