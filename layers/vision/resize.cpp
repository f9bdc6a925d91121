// Resize, with ONNX's ways of placing and blending pixels.
#include "core/base/fault.h"
#include "core/import/reader.h"
#include "layers/vision/resampler.h"

namespace mini {
namespace {

class Resize : public Resampler {
  void setup(Setup& s) override {
    const Options o = s.options("resize_param");
    const auto choice = [&](const char* field, const std::vector<std::string>& words) {
      std::string word = lower_case(o.text(field));
      if (std::ranges::count(words, word) == 0)
        o.refuse(field, cat(field, " is \"", word, '"'), "use one of " + join(words));
      return word;
    };
    mode_ = choice("mode", {"linear", "nearest", "cubic"});
    coordinates_ = choice("coordinates", {"half_pixel", "align_corners", "asymmetric"});
    if (mode_ == "nearest")
      rounding_ = choice("rounding", {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"});
    const Port x = s.bottom(0).rank(4);
    scales_ = o.reals("scale");
    if (scales_.empty() == !(o.has("height") || o.has("width")) || scales_.size() > 2)
      o.refuse("", "Resize needs its top's size in exactly one way",
               "give height and width, or one scale or two");
    if (scales_.empty()) return declare(s, o.extent("height"), o.extent("width"));
    scales_.resize(2, scales_[0]);
    const auto side = [&](int a) {
      const float size = std::floor(static_cast<float>(x.dim(a + 2).size) * scales_[a]);
      if (!(size >= 1))
        o.refuse("scale", cat("scale is ", scales_[a], ", which leaves nothing of ", x.shape()),
                 "raise it");
      return static_cast<int64_t>(std::min(size, static_cast<float>(kMaxElements)));
    };
    declare(s, side(0), side(1));
  }

  // In single precision, as ONNX Runtime has it, so that the nearest pixel is the same.
  float source_of(int axis, int64_t place) const {
    const auto in = static_cast<float>(in_[axis]);
    const auto out = static_cast<float>(out_[axis]);
    const auto at = static_cast<float>(place);
    const float scale = scales_.empty() ? out / in : scales_[axis - 2];
    if (coordinates_ == "align_corners") return out > 1 ? at * (in - 1) / (out - 1) : 0;
    return coordinates_ == "asymmetric" ? at / scale : (at + 0.5F) / scale - 0.5F;
  }

  std::vector<Share> shares(int axis, int64_t place) const override {
    const double at = source_of(axis, place);
    const auto inside = [&](double i) {
      return std::clamp<int64_t>(static_cast<int64_t>(i), 0, in_[axis] - 1);
    };
    if (mode_ == "nearest") {
      const double half = rounding_.starts_with("round") ? 0.5 : 0;
      return {
          {inside(rounding_ == "floor" || rounding_ == "round_prefer_ceil" ? std::floor(at + half)
                                                                           : std::ceil(at - half)),
           1}};
    }
    constexpr double kA = -0.75;  // of Keys's cubic, as in PyTorch and OpenCV
    const int reach = mode_ == "cubic" ? 2 : 1;
    std::vector<Share> all;
    for (int k = 1 - reach; k <= reach; ++k) {
      const double d = std::abs(std::floor(at) + k - at);
      const double cubic =
          d <= 1 ? ((kA + 2) * d - kA - 3) * d * d + 1 : kA * (((d - 5) * d + 8) * d - 4);
      all.push_back({inside(std::floor(at) + k), reach == 2 ? cubic : 1 - d});
    }
    return all;
  }

  void to_onnx(OnnxWriter& w) const override {
    OnnxWriter::Names inputs = {w.bottom(0), "", ""};
    if (scales_.empty()) {
      inputs.push_back(
          w.op("Concat", {w.size(0, 0), w.integers(out_.slice(1).dims())}, {{"axis", 0}}));
    } else {
      inputs[2] = w.graph.constant(Array{{4}, {1, 1, scales_[0], scales_[1]}});
    }
    w.top(0, w.op("Resize", inputs,
                  {{"mode", mode_.c_str()},
                   {"coordinate_transformation_mode", coordinates_.c_str()},
                   {"nearest_mode", rounding_.c_str()}}));
  }

  std::string mode_, coordinates_, rounding_ = "floor";
  std::vector<float> scales_;
};

MINI_REGISTER_LAYER("Resize", Resize)
    .options("resize_param", {{"height", Field::Kind::integer},
                              {"width", Field::Kind::integer},
                              {"scale", Field::Kind::reals},
                              {"mode", "linear"},
                              {"coordinates", "half_pixel"},
                              {"rounding", "floor"}})
    .doc(
        "Resizes images to `height` and `width`, or by one `scale` or by one for each side. `mode` "
        "is "
        "`\"linear\"`, `\"cubic\"` or `\"nearest\"`. `coordinates` is `\"half_pixel\"`, "
        "`\"align_corners\"` or `\"asymmetric\"`. The nearest pixel is found by the `rounding` "
        "`\"floor\"`, `\"ceil\"`, `\"round_prefer_floor\"` or `\"round_prefer_ceil\"`. These are "
        "ONNX's words.")
    .example("resize_param { height: 5 width: 2 }", {{2, 8, 3, 4}})
    .example(
        "resize_param { scale: [2, 1.5] mode: 'nearest' coordinates: 'asymmetric' rounding: 'ceil' "
        "}",
        {{1, 2, 3, 3}})
    .example("resize_param { scale: 2 mode: 'cubic' coordinates: 'align_corners' }",
             {{1, 2, 3, 2}});

// Before opset 11 it has one way of placing pixels, and its scales are input 1.
MINI_REGISTER_IMPORT({"Resize", "Upsample"}, [](OnnxReader& r) {
  const Given& x = r.in();
  const bool old = r.opset() < 11;
  require(x.rank() == 4, "its input is no batch of images");
  const auto word = [&](const char* name, const char* usual) {
    std::string text = r.text(name, usual);
    require(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos,
            cat("its ", name, " is unknown"));
    return text;
  };
  const std::string mode = word("mode", "nearest");
  const std::string rounding = word("nearest_mode", old ? "floor" : "round_prefer_floor");
  std::string coordinates =
      word("coordinate_transformation_mode", old ? "asymmetric" : "half_pixel");
  r.expect("antialias", 0);
  r.expect("exclude_outside", 0);
  r.real("extrapolation_value", 0);  // this and the region bear only on a way that is refused
  if (!old && r.has(1)) r.in(1);
  require(r.real("cubic_coeff_a", -0.75) == -0.75 || mode != "cubic",
          "only a cubic_coeff_a of -0.75 is supported");
  require(r.text("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio");

  const bool scaled = old || (r.has(2) && r.in(2).count() > 0);
  const OnnxAttribute* listed = r.attribute("scales");
  const Given given = listed != nullptr
                          ? Given::constant({std::ssize(listed->reals)}, listed->reals)
                          : r.in(old      ? 1
                                 : scaled ? 2
                                          : 3);
  const Integers axes = r.integers("axes", axes_from(0, 4));
  require(given.is_constant() && given.count() == std::ssize(axes),
          "its size is known only when the net runs");
  const auto same = [&](int a) { return scaled ? 1 : static_cast<double>(x.dim(a)); };
  std::array sizes = {same(0), same(1), same(2), same(3)};
  for (size_t i = 0; i < axes.size(); ++i) sizes[x.axis(axes[i])] = given[static_cast<int64_t>(i)];
  require(sizes[0] == same(0) && sizes[1] == same(1), "it resizes the batch or the channels");
  require(!old || mode != "nearest" || std::min(sizes[2], sizes[3]) >= 1,
          "it shrinks in the way of opset 10");
  const bool differs = coordinates == "pytorch_half_pixel";  // only where one pixel is left
  if (differs) coordinates = "half_pixel";
  const Given y =
      r.net.add("Resize", {x},
                cat("resize_param { ",
                    scaled ? cat("scale: [", real_text(sizes[2]), ", ", real_text(sizes[3]), ']')
                           : cat("height: ", real_text(sizes[2]), " width: ", real_text(sizes[3])),
                    " mode: '", mode, "' coordinates: '", coordinates,
                    mode == "nearest" ? "' rounding: '" + rounding : "", "' }"));
  for (const int a : {2, 3}) {
    require(!differs || y.dim(a) > 1 || x.dim(a) == 1,
            "it leaves one pixel under pytorch_half_pixel");
    require(!scaled || coordinates != "align_corners" ||
                sizes[a] * static_cast<double>(x.dim(a)) == static_cast<double>(y.dim(a)),
            "its scales give no whole size under align_corners");
  }
  return y;
});

}  // namespace
}  // namespace mini
