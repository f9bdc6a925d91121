// Layers that sum up, normalise or rank each row of their bottom: Reduction, MVN and ArgMax.
#include "layers/loss/classes.h"

namespace mini {
namespace {

enum class Term { plain, absolute, square };

struct SumRow {
  View<const float, 2> x;
  View<float, 1> y;
  Term term;
  float factor;

  MINI_KERNEL float operator()(int64_t row, int64_t i) const {
    const float value = x(row, i);
    return term == Term::plain ? value : term == Term::absolute ? fabsf(value) : value * value;
  }
  MINI_KERNEL void finish(int64_t row, float total) const { y(row) = factor * total; }
};

struct SpreadGradient {
  View<const float, 2> x;
  View<const float, 1> dy;
  View<float, 2> dx;
  Term term;
  float factor;

  MINI_KERNEL void operator()(int64_t row, int64_t i) const {
    const float value = x(row, i);
    const float sign = value > 0 ? 1 : value < 0 ? -1 : 0;
    dx(row, i) = factor * dy(row) *
                 (term == Term::plain      ? 1
                  : term == Term::absolute ? sign
                                           : 2 * value);
  }
};

class Reduction : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("reduction_param");
    const Port x = s.bottom(0);
    const int axis = x.axis(o, "axis");
    const std::string operation = o.text("operation");
    term_ = operation == "ASUM"    ? Term::absolute
            : operation == "SUMSQ" ? Term::square
                                   : Term::plain;
    factor_ = o.real("coeff") / static_cast<float>(operation == "MEAN" ? x.shape().count(axis) : 1);
    s.top(0, x.shape().slice(0, axis));
    s.backward_reads({x.seen_as({x.shape().count(0, axis), x.shape().count(axis)})});
  }

  void forward(Run& r) const override {
    r.reduce(r.bottom(0).dim(0), r.bottom(0).dim(1), SumRow{r.bottom(0), r.top(0), term_, factor_});
  }
  void backward(Run& r) const override {
    r.for_each(r.bottom(0).shape(),
               SpreadGradient{r.bottom(0), r.top_diff(0), r.bottom_diff(0), term_, factor_});
  }

  Term term_ = Term::plain;
  float factor_ = 1;
};
MINI_REGISTER_LAYER("Reduction", Reduction);

// For each row, the mean of a and the mean of a times (x - mean). With a = x - mean that is the
// variance.
struct Moments {
  View<const float, 2> x, a;
  View<const float, 1> means;
  View<float, 2> out;
  bool of_x;

  MINI_KERNEL Pack<2> operator()(int64_t row, int64_t i) const {
    const float centred = x(row, i) - means(row);
    const float factor = of_x ? centred : a(row, i);
    return {{factor, factor * centred}};
  }
  MINI_KERNEL void finish(int64_t row, const Pack<2>& sums) const {
    out.store(sums * (1 / static_cast<float>(x.dim(1))), row, 0);
  }
};

// Forward, or given the gradient's moments, backward.
struct Standardise {
  View<const float, 2> x, dy, moments, gradient_moments;
  View<const float, 1> means;
  View<float, 2> out;
  float eps;
  bool divides, backward;

  MINI_KERNEL void operator()(int64_t row, int64_t i) const {
    const float centred = x(row, i) - means(row);
    const float deviation = sqrtf(moments(row, 1));
    const float divisor = divides ? deviation + eps : 1;
    if (!backward) {
      out(row, i) = centred / divisor;
      return;
    }
    const float pull =
        divides && deviation > 0 ? centred * gradient_moments(row, 1) / (deviation * divisor) : 0;
    out(row, i) = (dy(row, i) - gradient_moments(row, 0) - pull) / divisor;
  }
};

class Mvn : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("mvn_param");
    divides_ = o.flag("normalize_variance");
    eps_ = o.real("eps");
    const int axis = o.flag("across_channels") ? 1 : 2;
    const Port x = s.bottom(0).min_rank(axis);
    const Shape seen = {x.shape().count(0, axis), x.shape().count(axis)};
    s.top(0, x.shape()).seen_as(seen);
    s.backward_reads({x.seen_as(seen), s.scratch({seen[0]}), s.scratch({seen[0], 2})});
  }

  void forward(Run& r) const override {
    const Tensor x = r.bottom(0);
    r.reduce(x.dim(0), x.dim(1),
             SumRow{x, r.scratch(0), Term::plain, 1 / static_cast<float>(x.dim(1))});
    r.reduce(x.dim(0), x.dim(1), Moments{x, x, r.scratch(0), r.scratch(1), true});
    r.for_each(x.shape(),
               Standardise{x, {}, r.scratch(1), {}, r.scratch(0), r.top(0), eps_, divides_, false});
  }

  void backward(Run& r) const override {
    const Tensor x = r.bottom(0);
    const Tensor moments = r.temporary({x.dim(0), 2});
    r.reduce(x.dim(0), x.dim(1), Moments{x, r.top_diff(0), r.scratch(0), moments, false});
    r.for_each(x.shape(), Standardise{x, r.top_diff(0), r.scratch(1), moments, r.scratch(0),
                                      r.bottom_diff(0), eps_, divides_, true});
  }

  bool divides_ = true;
  float eps_ = 0;
};
MINI_REGISTER_LAYER("MVN", Mvn);

// Finds the k best in turn, each the best that comes after the one before. A tie goes to the higher
// index.
struct Rank {
  View<const float, 3> x;
  View<float, 3> y;
  int64_t top_k;
  int64_t first_index, first_value;  // on axis 1 of y; -1 for what is not written

  MINI_KERNEL void operator()(int64_t n, int64_t i) const {
    float last = INFINITY;
    int64_t last_index = x.dim(1);
    for (int64_t k = 0; k < top_k; ++k) {
      float best = -INFINITY;
      int64_t index = -1;
      for (int64_t c = 0; c < x.dim(1); ++c) {
        const float value = x(n, c, i);
        if (value >= best && (value < last || (value == last && c < last_index))) {
          best = value;
          index = c;
        }
      }
      if (first_index >= 0) y(n, first_index + k, i) = static_cast<float>(index);
      if (first_value >= 0) y(n, first_value + k, i) = best;
      last = best;
      last_index = index;
    }
  }
};

class ArgMax : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("argmax_param");
    const Port x = s.bottom(0).min_rank(1).no_gradient().finite();
    top_k_ = o.extent("top_k");
    values_ = o.flag("out_max_val");
    flat_ = !o.has("axis");
    const Shape in = x.shape();
    const Shape seen =
        flat_ ? Shape{in[0], in.count(1), 1} : ClassAxis(in, x.axis(o, "axis")).shape();
    if (top_k_ > seen[1])
      o.refuse("top_k", cat("top_k is ", top_k_, ", of only ", seen[1], " values"), "lower it");
    const Shape out = flat_ ? Shape{in[0], values_ ? 2 : 1, top_k_} +
                                  Shape(std::vector<int64_t>(std::max(in.rank() - 3, 0), 1))
                            : in.with(x.axis(o, "axis"), top_k_);
    s.top(0, out).seen_as(seen.with(1, out.count() / (seen[0] * seen[2]))).no_gradient();
    x.seen_as(seen);
  }

  void forward(Run& r) const override {
    const Tensor x = r.bottom(0);
    r.for_each({x.dim(0), x.dim(2)}, Rank{x, r.top(0), top_k_, flat_ || !values_ ? 0 : -1,
                                          !values_ ? -1
                                          : flat_  ? top_k_
                                                   : 0});
  }

  int64_t top_k_ = 1;
  bool values_ = false;
  bool flat_ = true;
};
MINI_REGISTER_LAYER("ArgMax", ArgMax);

}  // namespace
}  // namespace mini
