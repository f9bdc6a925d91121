// Arithmetic: an operation on bottoms that repeat along their axes of size 1, as NumPy's do.
#include "core/import/reader.h"
#include "layers/built_in.h"

namespace mini {
namespace {

// By our name, and by ONNX's.
constexpr std::pair<const char*, const char*> kOperations[] = {
    {"add", "Add"},     {"subtract", "Sub"}, {"multiply", "Mul"},
    {"divide", "Div"},  {"power", "Pow"},    {"max", "Max"},
    {"min", "Min"},     {"less", "Less"},    {"at_most", "LessOrEqual"},
    {"equal", "Equal"}, {"choose", "Where"}};

class Arithmetic : public Layer {
  enum Operation : uint8_t {
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kPower,
    kMax,
    kMin,
    kLess,
    kAtMost,
    kEqual,
    kChoose
  };

  void setup(Setup& s) override {
    const Options o = s.options("arithmetic_param");
    std::vector<std::string> names;
    for (const auto& entry : kOperations) names.emplace_back(entry.first);
    const auto found = std::ranges::find(names, lower_case(o.text("operation")));
    if (found == names.end())
      o.refuse("operation", cat("operation is \"", o.text("operation"), '"'),
               "use one of " + join(names));
    operation_ = static_cast<Operation>(found - names.begin());

    std::vector<Port> ports;
    Shape out;
    for (int i = 0; i < (operation_ == kChoose ? 3 : 2); ++i) {
      try {
        out = broadcast(out, ports.emplace_back(s.bottom(i)).shape());
      } catch (const Refusal& refusal) {
        ports.back().mismatch(refusal.reason,
                              "counted from the last, their axes must agree or have the size 1");
      }
      if (is_test() || (operation_ == kChoose && i == 0)) ports.back().no_gradient();
    }
    const std::vector<Slot> bottoms(ports.begin(), ports.end());
    ports.push_back(s.top(0, out));
    if (!lay_out_images(ports, out)) lay_out_plain(ports, out);
    s.backward_reads(operation_ <= kSubtract ? std::vector<Slot>{} : bottoms);
    s.formulas();
  }

  bool is_test() const { return operation_ >= kLess && operation_ <= kEqual; }

  bool lay_out_images(const std::vector<Port>& ports, const Shape& out) {
    const auto fits = [&](const Port& port) {
      return port.rank() == out.rank() &&
             (port.shape().count(2) == 1 || port.shape().count(2) == out.count(2));
    };
    if (out.rank() < 4 || !std::ranges::all_of(ports, fits)) return false;
    for (const Port& port : ports) {
      const Shape shape = port.any_type().channels_last().shape();
      dims_.push_back({shape[0], shape.count(2), shape[1]});
    }
    return true;
  }

  // Neighbouring axes along which the same bottoms repeat become one.
  void lay_out_plain(const std::vector<Port>& ports, const Shape& out) {
    std::vector<Integers> runs(ports.size());
    std::vector<bool> before;
    for (int a = 0; a < out.rank(); ++a) {
      if (out[a] == 1) continue;
      std::vector<bool> full;
      for (const Port& port : ports)
        full.push_back((ones(out.rank() - port.rank()) + port.shape())[a] > 1);
      for (size_t i = 0; i < ports.size(); ++i) {
        if (full != before) runs[i].push_back(1);
        runs[i].back() *= full[i] ? out[a] : 1;
      }
      before = full;
    }
    if (runs[0].size() > 3)
      ports[0].mismatch(
          cat("the bottoms repeat along more than three separate runs of the axes of ", out),
          "repeat one of them with a Tile layer first");
    for (size_t i = 0; i < ports.size(); ++i) {
      Integers& run = runs[i];
      if (run.size() == 2) run.insert(run.begin() + 1, 1);
      run.insert(run.begin(), 3 - run.size(), 1);
      dims_.push_back({run[0], run[1], run[2]});
      ports[i].any_type().seen_as(run[1] == 1 ? Shape{run[0], run[2]} : Shape(run));
    }
  }

  Term operand(const Run& r, int i) const { return Term(r.bottom(i)).as(dims_[i]); }

  Term result(const Run& r) const {
    const Term a = operand(r, 0);
    const Term b = operand(r, 1);
    switch (operation_) {
      case kAdd: return a + b;
      case kSubtract: return a - b;
      case kMultiply: return a * b;
      case kDivide: return a / b;
      case kPower: return pow(a, b);
      case kMax: return max(a, b);
      case kMin: return min(a, b);
      case kLess: return a < b;
      case kAtMost: return a <= b;
      case kEqual: return a <= b && b <= a;
      default: return choose(a, b, operand(r, 2));
    }
  }

  void forward(Run& r) const override { r.write(r.top(0), result(r)); }

  // A tie goes to bottom 0.
  void backward(Run& r) const override {
    const Term dy = Term(r.top_diff(0)).as(dims_.back());
    const auto give = [&](int first, Term one, Term other) {
      r.write(r.bottom_diff(first), one.sum(dims_[first]));
      r.write(r.bottom_diff(first + 1), other.sum(dims_[first + 1]));
    };
    if (operation_ <= kSubtract) return give(0, dy, operation_ == kAdd ? dy : -dy);
    const Term a = operand(r, 0);
    const Term b = operand(r, 1);
    if (operation_ == kMultiply) return give(0, dy * b, dy * a);
    if (operation_ == kDivide) return give(0, dy / b, -dy * a / (b * b));
    if (operation_ == kPower)
      return give(0, dy * b * pow(a, b - 1), choose(a > 0, dy * pow(a, b) * log(a), 0));
    const Term first = operation_ == kChoose ? a : operation_ == kMax ? a >= b : a <= b;
    give(operation_ == kChoose ? 1 : 0, choose(first, dy, 0), choose(first, 0, dy));
  }

  void to_onnx(OnnxWriter& w) const override {
    OnnxWriter::Names inputs = w.bottoms();
    if (operation_ == kChoose) inputs[0] = w.op("Cast", {inputs[0]}, {{"to", int{kBool}}});
    const auto y = w.op(kOperations[operation_].second, inputs);
    w.top(0, is_test() ? w.as_floats(y) : y);
  }

  Operation operation_ = kAdd;
  std::vector<Dims> dims_;  // of the bottoms, and then of the top
};

MINI_REGISTER_LAYER("Arithmetic", Arithmetic)
    .options("arithmetic_param", {{"operation", "add"}})
    .doc(
        "Combines two bottoms element by element. Their axes are lined up from the last, and an "
        "axis "
        "of size 1 repeats, as in NumPy. `operation` is `\"add\"`, `\"subtract\"`, `\"multiply\"`, "
        "`\"divide\"`, `\"power\"`, `\"max\"` or `\"min\"`. The tests `\"less\"`, `\"at_most\"` "
        "and "
        "`\"equal\"` give 1 or 0. `\"choose\"` takes three bottoms, and gives the second where the "
        "first is not 0 and the third elsewhere.")
    .example("arithmetic_param { operation: 'multiply' }", {{2, 8, 3, 2}, {2, 8, 1, 1}})
    .example("arithmetic_param { operation: 'subtract' }", {{2, 1, 4}, {3, 1}})
    .example("arithmetic_param { operation: 'max' }", {{2, 3}, {2, 1}})
    .example("arithmetic_param { operation: 'less' }", {{2, 3}, {3}})
    .example("arithmetic_param { operation: 'choose' }", {{2, 1}, {2, 3}, {3}});

Given as_arithmetic(OnnxReader& r, const std::string& type, Givens operands) {
  Shape out;
  for (const Given& operand : operands) out = broadcast(out, operand.shape);
  const bool alike = operands[0].shape == operands[1].shape && !operands[0].is_constant() &&
                     !operands[1].is_constant();
  if (alike && (type == "Add" || type == "Mul"))
    return r.net.add("Eltwise", operands, type == "Add" ? "" : "eltwise_param { operation: PROD }");
  const std::string options = cat(
      "arithmetic_param { operation: '",
      std::ranges::find(kOperations, type, [](const auto& entry) { return entry.second; })->first,
      "' }");
  try {
    Givens lean = operands;
    for (Given& operand : lean)
      operand = operand.is_constant() ? operand.shrunk(out.rank()) : operand;
    return r.net.add("Arithmetic", lean, options).expanded(out);
  } catch (const Error&) {
    for (Given& operand : operands)
      operand = r.net.moved(operand, [&](const Given& x) { return x.expanded(out); });
    return r.net.add("Arithmetic", operands, options);
  }
}

MINI_REGISTER_IMPORT({"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "And", "Or"},
                     [](OnnxReader& r) {
                       const std::string type = r.type() == "Sum"   ? "Add"
                                                : r.type() == "And" ? "Mul"
                                                : r.type() == "Or"  ? "Max"
                                                                    : r.type();
                       Given y = r.in();
                       require(!y.integral || (type != "Div" && type != "Pow"),
                               "it works on whole numbers");
                       for (int i = 1; i < r.inputs(); ++i)
                         y = as_arithmetic(r, type, {y, r.in(i)});
                       y.integral = r.in().integral;
                       return y;
                     });

MINI_REGISTER_IMPORT({"Less", "LessOrEqual", "Equal", "Greater", "GreaterOrEqual"},
                     [](OnnxReader& r) {
                       const int turned = r.type().starts_with("Greater") ? 1 : 0;
                       Given y =
                           as_arithmetic(r, turned == 1 ? "Less" + r.type().substr(7) : r.type(),
                                         {r.in(turned), r.in(1 - turned)});
                       y.integral = true;
                       return y;
                     });

MINI_REGISTER_IMPORT({"Where"}, [](OnnxReader& r) {
  Given y = as_arithmetic(r, "Where", {r.in(0), r.in(1), r.in(2)});
  y.integral = r.in(1).integral;
  return y;
});

MINI_REGISTER_IMPORT({"IsNaN"}, [](OnnxReader& r) {
  Given y = r.net.add("Power", {as_arithmetic(r, "Equal", {r.in(), r.in()})},
                      "power_param { scale: -1 shift: 1 }");
  y.integral = true;
  return y;
});

}  // namespace
}  // namespace mini
