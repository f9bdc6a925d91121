// Operators whose results are known before the net runs: constants, and arithmetic on shapes.
#include <algorithm>
#include <cmath>

#include "core/import/reader.h"

namespace mini {
namespace {

struct Function {
  int operands;
  double (*apply)(const double*);
  bool is_test = false;
};

const std::map<std::string, Function>& functions() {
  using X = const double*;
  const auto bit = [](auto apply, int operands = 2) { return Function{operands, apply, true}; };
  static const std::map<std::string, Function> kAll = {
      {"Add", {2, [](X x) { return x[0] + x[1]; }}},
      {"Sub", {2, [](X x) { return x[0] - x[1]; }}},
      {"Mul", {2, [](X x) { return x[0] * x[1]; }}},
      {"Div", {2, [](X x) { return x[0] / x[1]; }}},
      {"Mod", {2, [](X x) { return x[0] - x[1] * std::floor(x[0] / x[1]); }}},
      {"Pow", {2, [](X x) { return std::pow(x[0], x[1]); }}},
      {"Min", {2, [](X x) { return std::min(x[0], x[1]); }}},
      {"Max", {2, [](X x) { return std::max(x[0], x[1]); }}},
      {"Neg", {1, [](X x) { return -x[0]; }}},
      {"Abs", {1, [](X x) { return std::abs(x[0]); }}},
      {"Sqrt", {1, [](X x) { return std::sqrt(x[0]); }}},
      {"Reciprocal", {1, [](X x) { return 1 / x[0]; }}},
      {"Floor", {1, [](X x) { return std::floor(x[0]); }}},
      {"Ceil", {1, [](X x) { return std::ceil(x[0]); }}},
      {"Exp", {1, [](X x) { return std::exp(x[0]); }}},
      {"Log", {1, [](X x) { return std::log(x[0]); }}},
      {"Sin", {1, [](X x) { return std::sin(x[0]); }}},
      {"Cos", {1, [](X x) { return std::cos(x[0]); }}},
      {"Cast", {1, [](X x) { return x[0]; }}},
      {"Where", {3, [](X x) { return x[0] != 0 ? x[1] : x[2]; }}},
      {"Equal", bit([](X x) { return x[0] == x[1] ? 1.0 : 0; })},
      {"Less", bit([](X x) { return x[0] < x[1] ? 1.0 : 0; })},
      {"LessOrEqual", bit([](X x) { return x[0] <= x[1] ? 1.0 : 0; })},
      {"Greater", bit([](X x) { return x[0] > x[1] ? 1.0 : 0; })},
      {"GreaterOrEqual", bit([](X x) { return x[0] >= x[1] ? 1.0 : 0; })},
      {"And", bit([](X x) { return x[0] * x[1]; })},
      {"Or", bit([](X x) { return std::max(x[0], x[1]); })},
      {"Not", bit([](X x) { return 1 - x[0]; }, 1)}};
  return kAll;
}

Given list_of(const Integers& values) {
  return Given::constant({std::ssize(values)}, {values.begin(), values.end()}, true);
}

Given tensor_in(const OnnxAttribute& attribute) {
  require(attribute.tensor.has_value(), attribute.text.value_or("its value is no tensor"));
  return *attribute.tensor;  // NOLINT(*-optional-access)
}

MINI_REGISTER_IMPORT({"Constant"}, [](OnnxReader& r) {
  if (const OnnxAttribute* value = r.attribute("value")) return tensor_in(*value);
  if (r.has("value_int")) return list_of({r.integer("value_int")}).reshaped({});
  if (r.has("value_float")) return Given::constant({}, {r.real("value_float", 0)});
  const OnnxAttribute* reals = r.attribute("value_floats");
  return reals != nullptr ? Given::constant({std::ssize(reals->reals)}, reals->reals)
                          : list_of(r.integers("value_ints"));
});

MINI_REGISTER_IMPORT({"ConstantOfShape"}, [](OnnxReader& r) {
  const OnnxAttribute* value = r.attribute("value");
  Given made = value != nullptr ? tensor_in(*value).reshaped({}) : Given::constant({}, {0});
  made.numbers = std::make_shared<Numbers>(Numbers{.all = made[0]});
  made.shape = Shape(r.in().integers());
  // It takes no memory yet, and may stand for weights that are twice as large as that limit.
  const bool halves = made.rank() > 0 && made.dim(0) > 1;
  tracked_count(halves ? made.shape.with(0, (made.dim(0) + 1) / 2) : made.shape);
  return made;
});

MINI_REGISTER_IMPORT({"Shape"}, [](OnnxReader& r) {
  const int rank = r.in().rank();
  const auto bound = [&](int64_t at) {
    return static_cast<int>(std::clamp<int64_t>(at < 0 ? at + rank : at, 0, rank));
  };
  const int first = bound(r.integer("start", 0));
  return list_of(r.in().shape.slice(first, std::max(first, bound(r.integer("end", rank)))).dims());
});

MINI_REGISTER_IMPORT({"Size"},
                     [](OnnxReader& r) { return list_of({r.in().count()}).reshaped({}); });

MINI_REGISTER_IMPORT({"Range"}, [](OnnxReader& r) {
  const double first = r.scalar(0, 0);
  const double step = r.scalar(2, 1);
  const double count = std::ceil((r.scalar(1, 0) - first) / step);
  const Shape shape = {static_cast<int64_t>(std::fmin(std::fmax(count, 0), 2.0 * kMostTracked))};
  std::vector<double> values(tracked_count(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = first + static_cast<double>(i) * step;
  return Given::constant(shape, values, r.in().integral);
});

MINI_REGISTER_IMPORT({"Trilu($x)"}, [](OnnxReader& r) {
  const Given& x = r["x"];
  const double offset = r.scalar(1, 0);
  const double side = r.integer("upper", 1) != 0 ? 1 : -1;
  std::vector<double> values(tracked_count(x.shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t above = i % x.dim(-1) - i / x.dim(-1) % x.dim(-2);
    values[i] = side * (static_cast<double>(above) - offset) >= 0 ? x[i] : 0;
  }
  return Given::constant(x.shape, values, x.integral);
});

// Our blobs hold floats whatever the file says, so only a Cast that drops something is work.
MINI_REGISTER_IMPORT({"Cast"}, [](OnnxReader& r) {
  r.integer("saturate", 1);
  const int64_t to = r.integer("to");
  Given x = r.in();
  const bool whole = to == kInt64 || to == kInt32 || to == kBool;
  require(whole || to == kFloat || to == kHalf || to == kBrainHalf, cat("it gives the type ", to));
  require(!whole || x.integral || to == kBool, "it turns fractions into whole numbers");
  if (to == kBool) x = r.net.add_by_element("Threshold", r.net.add_by_element("AbsVal", x));
  x.integral = whole;
  return x;
});

}  // namespace

bool is_folded(const std::string& type) { return functions().contains(type); }

std::optional<Given> folded(OnnxReader& r, const Givens& operands) {
  const auto found = functions().find(r.type());
  if (found == functions().end() || std::ssize(operands) != found->second.operands)
    return std::nullopt;
  if (r.type() == "Mod") r.expect("fmod", 0);
  int64_t to = found->second.is_test                            ? kBool
               : operands[r.type() == "Where" ? 1 : 0].integral ? kInt64
                                                                : kFloat;
  if (r.type() == "Cast") {
    r.integer("saturate", 1);
    to = r.integer("to");
    const bool real = to == kFloat || to == kHalf || to == kDouble || to == kBrainHalf;
    require(real || to == kInt64 || to == kInt32 || to == kBool, cat("it gives the type ", to));
    if (real && operands[0].learnt) return operands[0];
  }

  Shape shape;
  for (const Given& operand : operands) shape = broadcast(shape, operand.shape);
  std::vector<double> values(tracked_count(shape));
  Givens spread;
  for (const Given& operand : operands) spread.push_back(operand.expanded(shape));
  const bool whole = to == kInt64 || to == kInt32;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    std::array<double, 3> x = {};
    for (size_t k = 0; k < spread.size(); ++k) x[k] = spread[k][i];
    const double y = found->second.apply(x.data());
    values[i] = to == kBool ? (y != 0 ? 1 : 0) : whole ? std::trunc(y) : static_cast<float>(y);
  }
  Given made = Given::constant(shape, std::move(values), whole || to == kBool);
  for (const Given& operand : operands) {
    if (!operand.learnt || operand.count() == 1 || made.integral || r.type() == "Where") continue;
    made.learnt = true;
    made.name = operand.name;
  }
  return made;
}

}  // namespace mini
