// Eltwise: the weighted sum, the product or the maximum of its bottoms.
#include "layers/built_in.h"

namespace mini {
namespace {

struct WeightedSum {
  float p, q;
  MINI_KERNEL float operator()(float a, float b) const { return p * a + q * b; }
};

struct Times {
  float factor;
  MINI_KERNEL float operator()(float a) const { return factor * a; }
  MINI_KERNEL float operator()(float a, float b) const { return a * b; }
};

struct Larger {
  MINI_KERNEL float operator()(float a, float b) const { return a > b || is_nan(a) ? a : b; }
};

// As in Caffe, bottom 1 wins a tie with bottom 0, and a later one must be larger.
struct Winner {
  float rival;
  MINI_KERNEL float operator()(float first, float second) const { return first > second ? 0 : 1; }
  MINI_KERNEL float operator()(float winner, float best, float next) const {
    return next > best ? rival : winner;
  }
};

struct IfWinner {
  float bottom;
  MINI_KERNEL float operator()(float dy, float winner) const { return winner == bottom ? dy : 0; }
};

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
    if (operation_ == Operation::sum) s.backward_reads({});
    if (operation_ == Operation::product) s.backward_reads(bottoms);
    if (operation_ == Operation::maximum) s.backward_reads({s.scratch(shape).any_layout()});
  }

  void forward(Run& r) const override {
    for (int i = 1; i < std::ssize(weights_); ++i) {
      const Tensor so_far = i == 1 ? r.bottom(0) : r.top(0);
      if (operation_ == Operation::sum)
        r.map(r.top(0), WeightedSum{i == 1 ? weights_[0] : 1, weights_[i]}, so_far, r.bottom(i));
      if (operation_ == Operation::product) r.map(r.top(0), Times{}, so_far, r.bottom(i));
      if (operation_ != Operation::maximum) continue;
      const Winner winner{static_cast<float>(i)};
      i == 1 ? r.map(r.scratch(0), winner, so_far, r.bottom(i))
             : r.map(r.scratch(0), winner, r.scratch(0), so_far, r.bottom(i));
      r.map(r.top(0), Larger{}, so_far, r.bottom(i));
    }
  }

  void backward(Run& r) const override {
    for (int i = 0; i < std::ssize(weights_); ++i) {
      const Tensor dx = r.bottom_diff(i);
      if (!dx.wanted()) continue;
      Tensor so_far = r.top_diff(0);
      if (operation_ == Operation::sum) r.map(dx, Times{weights_[i]}, so_far);
      if (operation_ == Operation::maximum)
        r.map(dx, IfWinner{static_cast<float>(i)}, so_far, r.scratch(0));
      for (int other = 0; other < std::ssize(weights_) && operation_ == Operation::product;
           ++other) {
        if (other != i) r.map(dx, Times{}, std::exchange(so_far, dx), r.bottom(other));
      }
    }
  }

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
