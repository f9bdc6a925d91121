// Functions of one element.
#include "layers/neuron/pointwise.h"

namespace mini {
namespace {

struct Relu {
  float slope;

  static Relu from(Setup& s, Port /*x*/) {
    const Options o = s.options("relu_param");
    o.hint("engine");
    return {o.real("negative_slope")};
  }
  // With no slope, -inf must give 0 and not 0 times -inf.
  MINI_KERNEL float operator()(float x) const {
    return slope == 0 ? rectify(x) : x < 0 ? slope * x : x;
  }
  MINI_KERNEL float gradient(float dy, float x) const {
    return x > 0 ? dy : slope == 0 ? 0 : slope * dy;
  }
};
MINI_REGISTER_LAYER("ReLU", Pointwise<Relu>);

struct Log {
  float scale, shift, per_base;

  static Log from(Setup& s, Port x) {
    const Options o = s.options("log_param");
    const float base = o.real("base");
    if (base != -1 && (base <= 0 || base == 1))
      o.refuse("base", cat("base is ", base), "use a positive base other than 1, or -1 for e");
    const Log f{o.real("scale"), o.real("shift"), base == -1 ? 1 : 1 / std::log(base)};
    const float edge = 0 - f.shift / f.scale;
    const char* help =
        "a logarithm needs shift + scale * x to be positive: check the data, or set "
        "log_param.shift";
    if (f.scale != 0) x.within(f.scale > 0 ? edge : -INFINITY, f.scale > 0 ? INFINITY : edge, help);
    return f;
  }
  MINI_KERNEL float operator()(float x) const { return per_base * logf(shift + scale * x); }
  MINI_KERNEL float gradient(float dy, float x) const {
    return dy * per_base * scale / (shift + scale * x);
  }
};
MINI_REGISTER_LAYER("Log", Pointwise<Log>);

}  // namespace
}  // namespace mini
