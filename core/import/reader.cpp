#include "core/import/reader.h"

#include <algorithm>

#include "core/import/pattern.h"

namespace mini {
namespace {

struct Import {
  NodePattern pattern;
  Importer importer;
};

// By the type of their last node, with the most particular first.
std::map<std::string, std::vector<Import>>& imports() {
  static std::map<std::string, std::vector<Import>> all;
  return all;
}

// An operator on constants and on one tensor that follows a mask gives another such tensor.
void follow_mask(OnnxReader& r, Given& result) {
  Givens operands;
  std::shared_ptr<const Given> source;
  result.source = nullptr;
  for (int i = 0; i < r.inputs(); ++i) {
    const Given& x = r.in(i);
    const std::optional<double> one = x.uniform();
    if (!one && (source || !x.source)) return;
    if (!one) source = x.source;
    operands.push_back(
        Given::constant({2}, {one.value_or(x.at_bit[0]), one.value_or(x.at_bit[1])}, x.integral));
  }
  const std::optional<Given> both = source ? folded(r, operands) : std::nullopt;
  if (!both) return;
  result.source = std::make_shared<Given>(source->expanded(result.shape));
  result.at_bit = {(*both)[0], (*both)[1]};
}

bool is_elementwise(const std::string& type) {
  static const std::vector<std::string> kTypes =
      split("Add Sub Mul Div And Or Not Cast Equal Where", ' ');
  return std::ranges::count(kTypes, type) > 0;
}

Given fold_constants(OnnxReader& r) {
  Givens operands;
  for (int i = 0; i < r.inputs(); ++i) operands.push_back(r.in(i));
  const bool known = std::ranges::all_of(operands, &Given::is_constant);
  const std::optional<Given> value = known ? folded(r, operands) : std::nullopt;
  require(value.has_value(), "minitrain has no layer for it");
  return *value;  // NOLINT(*-optional-access)
}

}  // namespace

const Given& OnnxReader::tensor(const std::string& name) const {
  const auto found = reading_.known.find(name);
  require(found != reading_.known.end(), "");
  return found->second;
}

const Given& OnnxReader::in(int input) const {
  require(has(input), cat("it lacks input ", input));
  attempt_.read.emplace(&node_, cat("input ", input));
  return tensor(node_.inputs[input]);
}

double OnnxReader::scalar(int input, double otherwise) const {
  if (!has(input)) return otherwise;
  require(in(input).is_constant() && in(input).count() == 1,
          cat("its input ", input, " is not one constant number"));
  return in(input)[0];
}

const Given& OnnxReader::operator[](const std::string& name) const {
  return tensor(attempt_.tensors.at(name));
}

OnnxReader OnnxReader::of(const std::string& name) const {
  return {reading_, *reading_.makers.at(attempt_.tensors.at(name)), attempt_};
}

bool OnnxReader::peel(const std::string& name, const std::string& pattern) {
  Attempt inner = attempt_;
  inner.tensors.clear();
  if (!NodePattern::parse(pattern).matches(reading_, attempt_.tensors.at(name), inner))
    return false;
  inner.tensors[name] = inner.tensors.at("_");
  inner.tensors.merge(attempt_.tensors);
  attempt_ = std::move(inner);
  return true;
}

const OnnxAttribute* OnnxReader::attribute(const std::string& name) const {
  attempt_.read.emplace(&node_, name);
  return has(name) ? &node_.attributes.at(name) : nullptr;
}

Integers OnnxReader::integers(const std::string& name, const Integers& otherwise) const {
  constexpr int64_t kFar = int64_t{1} << 60;
  const OnnxAttribute* given = attribute(name);
  Integers all = given != nullptr ? given->integers : otherwise;
  for (int64_t& value : all) value = std::clamp(value, -kFar, kFar);
  return all;
}

int64_t OnnxReader::integer(const std::string& name, std::optional<int64_t> otherwise) const {
  const Integers all = integers(name, otherwise ? Integers{*otherwise} : Integers{});
  require(all.size() == 1, cat("it lacks a whole number for ", name));
  return all[0];
}

double OnnxReader::real(const std::string& name, double otherwise) const {
  const OnnxAttribute* given = attribute(name);
  require(given == nullptr || given->reals.size() == 1, cat("it lacks a number for ", name));
  return given != nullptr ? given->reals[0] : otherwise;
}

std::string OnnxReader::text(const std::string& name, const std::string& otherwise) const {
  const OnnxAttribute* given = attribute(name);
  return given != nullptr ? given->text.value_or("") : otherwise;
}

void OnnxReader::expect(const std::string& name, int64_t value) const {
  const int64_t given = integer(name, value);
  require(given == value, cat(name, " is ", given, ", and only ", value, " is supported"));
}

std::optional<Integers> OnnxReader::list(const std::string& name, int input) const {
  if (has(name)) return integers(name);
  return has(input) ? std::optional(in(input).integers()) : std::nullopt;
}

void OnnxReader::require_all_read() const {
  for (const OnnxNode* node : attempt_.nodes) {
    for (const auto& entry : node->attributes)
      require(attempt_.read.contains({node, entry.first}),
              cat("its attribute ", entry.first, " is not supported"));
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      require(node->inputs[i].empty() || attempt_.read.contains({node, cat("input ", i)}),
              cat("its input ", i, " is not supported"));
    }
  }
}

bool register_import(const std::vector<std::string>& patterns, const Importer& importer) {
  for (const std::string& text : patterns) {
    NodePattern pattern = NodePattern::parse(text);
    std::vector<Import>& list = imports()[pattern.type];
    const auto is_looser = [&](const Import& other) {
      return other.pattern.weight() < pattern.weight();
    };
    const auto place = std::ranges::find_if(list, is_looser);
    list.insert(place, {std::move(pattern), importer});
  }
  return true;
}

std::vector<std::string> imported_operators() {
  std::vector<std::string> types;
  for (const auto& [type, list] : imports()) {
    if (list.back().pattern.inputs.empty()) types.push_back(type);
  }
  return types;
}

std::optional<std::string> import_node(GraphSoFar& reading, const OnnxNode& node) {
  std::vector<Import> ways = {
      {{.kind = NodePattern::Kind::node, .type = node.type}, fold_constants}};
  const auto listed = imports().find(node.type);
  if (listed != imports().end())
    ways.insert(ways.end(), listed->second.begin(), listed->second.end());
  const auto is_named = [](const std::string& output) { return !output.empty(); };
  const auto first = std::ranges::find_if(node.outputs, is_named);
  if (first == node.outputs.end()) return std::nullopt;

  reading.net.scope = node.scope;
  std::string reason;
  for (const Import& way : ways) {
    OnnxReader::Attempt attempt{.nodes = {&node}};
    if (!way.pattern.inputs.empty() && !way.pattern.matches(reading, *first, attempt)) continue;
    OnnxReader r(reading, node, attempt);
    try {
      Given result = way.importer(r);
      r.require_all_read();
      const auto is_known = [&](const std::string& input) { return reading.known.contains(input); };
      if (is_elementwise(node.type) && !result.is_constant() &&
          std::ranges::all_of(node.inputs, is_known))
        follow_mask(r, result);
      attempt.outputs[0] = std::move(result);
      for (auto& [output, value] : attempt.outputs) {
        if (output < r.outputs() && is_named(node.outputs[output]))
          reading.known[node.outputs[output]] = std::move(value);
      }
      return std::nullopt;
    } catch (const Refusal& refusal) {
      reason = refusal.reason;
    } catch (const Error& error) {
      if (error.code == Code::internal) throw;
      reason = error.message;
    }
  }
  return reason.empty() && listed == imports().end() && !is_folded(node.type)
             ? "minitrain has no layer for it"
             : reason;
}

}  // namespace mini
