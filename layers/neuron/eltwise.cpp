// Eltwise: the weighted sum, the product or the maximum of its bottoms.
#include "layers/built_in.h"

namespace mini {
namespace {

class Eltwise : public Layer {
  enum class Operation { sum, product, maximum };

  void setup(Setup& s) override {
    const Options o = s.options("eltwise_param");
    o.hint("stable_prod_grad");  // the gradient never divides
    const std::string name = o.text("operation");
    operation_ = name == "SUM"    ? Operation::sum
                 : name == "PROD" ? Operation::product
                                  : Operation::maximum;
    std::vector<Slot> bottoms;
    for (int i = 0; i < std::max(s.bottom_count(), 2); ++i)
      bottoms.push_back(s.bottom(i).shaped_like(s.bottom(0)).any_type().any_layout());
    weights_ = o.reals("coeff");
    if (!weights_.empty() && (operation_ != Operation::sum || weights_.size() != bottoms.size())) {
      o.refuse("coeff",
               cat("coeff is given ", weights_.size(), " times, for the ", name, " of ",
                   bottoms.size(), " bottoms"),
               "only a SUM takes coeff, once for each bottom");
    }
    weights_.resize(bottoms.size(), 1);
    const Shape shape = s.bottom(0).shape();
    s.top(0, shape).any_type().any_layout();
    if (operation_ == Operation::sum) s.adds_bottoms();
    s.backward_reads(operation_ == Operation::sum ? std::vector<Slot>{} : bottoms);
    s.formulas();
  }

  void forward(Run& r) const override {
    Term y = weights_[0] * Term(r.bottom(0));
    for (int i = 1; i < count(); ++i) {
      const Term x = r.bottom(i);
      y = operation_ == Operation::sum       ? y + weights_[i] * x
          : operation_ == Operation::product ? y * x
                                             : max(y, x);
    }
    r.write(r.top(0), y);
  }

  void backward(Run& r) const override {
    if (operation_ == Operation::maximum) return to_the_largest(r);
    for (int i = 0; i < count(); ++i) {
      Term dx = weights_[i] * Term(r.top_diff(0));
      for (int other = 0; other < count() && operation_ == Operation::product; ++other) {
        if (other != i) dx = dx * r.bottom(other);
      }
      r.write(r.bottom_diff(i), dx);
    }
  }

  // As in Caffe, bottom 1 wins a tie with bottom 0, and a later one must be larger.
  void to_the_largest(Run& r) const {
    const auto stored = [&](int i) { return Term(r.bottom(i)).rounded(r.bottom(i).type()); };
    std::vector<Term> wins = {1, stored(1) >= stored(0)};
    Term best = max(stored(0), stored(1));
    for (int i = 2; i < count(); ++i) {
      wins.push_back(stored(i) > best);
      best = max(best, stored(i));
    }
    Term left = r.top_diff(0);
    for (int i = count() - 1; i > 0; --i) {
      r.write(r.bottom_diff(i), choose(wins[i], left, 0));
      left = choose(wins[i], 0, left);
    }
    r.write(r.bottom_diff(0), left);
  }

  int count() const { return static_cast<int>(weights_.size()); }

  void to_onnx(OnnxWriter& w) const override {
    const char* type = operation_ == Operation::sum       ? "Add"
                       : operation_ == Operation::product ? "Mul"
                                                          : "Max";
    OnnxWriter::Name y = w.affine(w.bottom(0), weights_[0], 0);
    for (int i = 1; i < std::ssize(weights_); ++i)
      y = w.op(type, {y, w.affine(w.bottom(i), weights_[i], 0)});
    w.top(0, y);
  }

  Operation operation_ = Operation::sum;
  std::vector<float> weights_;
};

MINI_REGISTER_LAYER("Eltwise", Eltwise)
    .doc(
        "The sum, the product or the maximum of its bottoms, element by element. A sum takes a "
        "factor `coeff` for each bottom.")
    .example("eltwise_param { coeff: [2, -1, 0.5] }", {{2, 5}, {2, 5}, {2, 5}})
    .example("eltwise_param { operation: PROD }", {{2, 5}, {2, 5}, {2, 5}})
    .example("eltwise_param { operation: MAX }", {{2, 5}, {2, 5}, {2, 5}});

}  // namespace
}  // namespace mini
