// Pad: a border around each image.
#include "layers/vision/resampler.h"
#include "layers/vision/window.h"

namespace mini {
namespace {

// Which of `size` elements a place outside them repeats, or -1.
int64_t repeated_at(int64_t place, int64_t size, const std::string& mode) {
  if (place >= 0 && place < size) return place;
  if (mode == "constant") return -1;
  if (mode == "edge" || size == 1) return place < 0 ? 0 : size - 1;
  const int64_t period = mode == "wrap" ? size : 2 * size - 2;
  const int64_t turn = (place % period + period) % period;
  return turn < size ? turn : period - turn;
}

bool is_pad_mode(const std::string& mode) {
  return mode == "constant" || mode == "edge" || mode == "reflect" || mode == "wrap";
}

class Pad : public Resampler {
  void setup(Setup& s) override {
    const Options o = s.options("pad_param");
    const Port x = s.bottom(0).rank(4);
    mode_ = lower_case(o.text("mode"));
    if (!is_pad_mode(mode_))
      o.refuse("mode", cat("mode is \"", mode_, '"'), "use constant, edge, reflect or wrap");
    if (mode_ == "constant") fill_ = o.real("value");
    for (const char* side : {"top", "left", "bottom", "right"}) {
      if (pads_.emplace_back(o.integer(side)) < 0 || pads_.back() > INT32_MAX)
        o.refuse(side, cat(side, " is ", pads_.back()),
                 "give a number of pixels; a Crop layer takes some away");
    }
    declare(s, x.dim(2) + pads_[0] + pads_[2], x.dim(3) + pads_[1] + pads_[3]);
  }

  std::vector<Share> shares(int axis, int64_t place) const override {
    const int64_t from = repeated_at(place - pads_[axis - 2], in_[axis], mode_);
    return {{from, from < 0 ? 0.0 : 1.0}};
  }

  void to_onnx(OnnxWriter& w) const override {
    if (mode_ == "wrap") w.refuse("opset 13 has no Pad that wraps", "export to a .prototxt");
    w.top(0, w.op("Pad",
                  {w.bottom(0), w.integers({0, 0, pads_[0], pads_[1], 0, 0, pads_[2], pads_[3]}),
                   w.scalar(fill_)},
                  {{"mode", mode_.c_str()}}));
  }

  std::string mode_;
  Integers pads_;
};

MINI_REGISTER_LAYER("Pad", Pad)
    .options("pad_param", {{"top", 0},
                           {"left", 0},
                           {"bottom", 0},
                           {"right", 0},
                           {"mode", "constant"},
                           {"value", 0.0}})
    .doc(
        "Adds so many pixels on each side of an image. Under the `mode` `\"constant\"` they hold "
        "`value`. `\"edge\"` repeats the outermost pixel, `\"reflect\"` mirrors about it, and "
        "`\"wrap\"` goes on from the other side.")
    .example("pad_param { bottom: 1 right: 2 value: 0.5 }", {{2, 8, 3, 2}})
    .example("pad_param { top: 2 left: 1 mode: 'reflect' }", {{1, 2, 3, 4}});

MINI_REGISTER_IMPORT({"Pad"}, [](OnnxReader& r) {
  const Given& x = r.in();
  const Integers pads = r.list("pads", 1).value_or(Integers{});
  const Integers axes = r.list("axes", 3).value_or(axes_from(0, x.rank()));
  require(pads.size() == 2 * axes.size(), "its pads do not fit its axes");
  Integers before(x.rank());
  Integers after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[x.axis(axes[i])] = pads[i];
    after[x.axis(axes[i])] = pads[i + axes.size()];
  }
  return as_padded(r, x, before, after, r.text("mode", "constant"),
                   r.scalar(2, r.real("value", 0)));
});

}  // namespace

// Other axes than an image's are joined with constants, or picked from.
Given as_padded(OnnxReader& r, Given x, const Integers& before, const Integers& after,
                const std::string& mode, double value) {
  require(is_pad_mode(mode) && x.count() > 0, cat("it pads nothing, or in the mode ", mode));
  const bool integral = x.integral;
  const bool is_image = x.rank() == 4 && !x.is_constant();
  for (int a = 0; a < x.rank(); ++a) {
    require(std::min(before[a], after[a]) >= 0, "it has a negative pad");
    if (before[a] + after[a] == 0 || (is_image && a > 1)) continue;
    Integers places(tracked_count({before[a] + x.dim(a) + after[a]}));
    for (int64_t i = 0; i < std::ssize(places); ++i)
      places[i] = repeated_at(i - before[a], x.dim(a), mode);
    Givens parts = {x};
    const auto border = [&](int64_t size) {
      return Given::constant({}, {value}).expanded(x.shape.with(a, size));
    };
    if (before[a] > 0) parts.insert(parts.begin(), border(before[a]));
    if (after[a] > 0) parts.push_back(border(after[a]));
    x = mode == "constant" ? r.net.add("Concat", parts, cat("concat_param { axis: ", a, " }"))
                           : r.net.taken(x, a, places);
  }
  if (is_image && before[2] + before[3] + after[2] + after[3] > 0) {
    const auto field = [](const char* name, int64_t size) {
      return size == 0 ? "" : cat(name, ": ", size, ' ');
    };
    x = r.net.add("Pad", {x},
                  cat("pad_param { ", field("top", before[2]), field("left", before[3]),
                      field("bottom", after[2]), field("right", after[3]),
                      mode != "constant" ? "mode: '" + mode + '\''
                      : value != 0       ? "value: " + real_text(value)
                                         : "",
                      " }"));
  }
  x.integral = integral;
  return x;
}

}  // namespace mini
