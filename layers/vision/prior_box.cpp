// PriorBox, from SSD: the boxes that a detector's cells start from.
#include "layers/built_in.h"

namespace mini {
namespace {

class PriorBox : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("prior_box_param");
    const auto sides_of = [&](int i) {
      return s.bottom(i).rank(4).no_gradient().any_type().any_layout().shape().slice(2);
    };
    cells_ = sides_of(0);
    const Shape image = sides_of(1);
    for (int a = 0; a < 2; ++a) {
      const std::string end = a == 0 ? "_h" : "_w";
      const int64_t side = o.integer(o.has("img" + end) ? "img" + end : "img_size");
      image_[a] = static_cast<float>(side > 0 ? side : image[a]);
      const float step = o.real(o.has("step" + end) ? "step" + end : "step");
      steps_[a] = step > 0 ? step : image_[a] / static_cast<float>(cells_[a]);
    }
    offset_ = o.real("offset");
    clips_ = o.flag("clip");
    variances_ = o.has("variance") ? o.reals("variance") : std::vector{0.1F};
    if (variances_.size() != 1 && variances_.size() != 4)
      o.refuse("variance", cat("variance is given ", variances_.size(), " times"),
               "give it once, or four times");
    read_sizes(o);
    s.top(0, {1, 2, Shape{cells_.count(), std::ssize(sizes_), 4}.count()}).no_gradient();
  }

  // For each min_size: its square, the square between it and its max_size, and then the ratios.
  void read_sizes(const Options& o) {
    const std::vector<float> least = o.reals("min_size");
    const std::vector<float> most = o.reals("max_size");
    const bool flips = o.flag("flip");
    std::vector<float> ratios = {1};
    for (const float ratio : o.reals("aspect_ratio")) {
      if (!(ratio > 0))
        o.refuse("aspect_ratio", cat("aspect_ratio is ", ratio), "give a width over a height");
      if (std::ranges::any_of(ratios, [&](float known) { return std::abs(known - ratio) < 1e-6F; }))
        continue;
      ratios.push_back(ratio);
      if (flips) ratios.push_back(1 / ratio);
    }
    if (least.empty() || (!most.empty() && most.size() != least.size()))
      o.refuse("min_size",
               cat("min_size is given ", least.size(), " times, and max_size ", most.size()),
               "give some min_size, and either no max_size or one for each");
    for (size_t i = 0; i < least.size(); ++i) {
      if (!(least[i] > 0) || (!most.empty() && !(most[i] > least[i])))
        o.refuse("min_size", cat("min_size is ", least[i]),
                 "it must lie above 0, and below its max_size");
      sizes_.push_back({least[i], least[i]});
      if (!most.empty())
        sizes_.push_back({std::sqrt(least[i] * most[i]), std::sqrt(least[i] * most[i])});
      for (size_t k = 1; k < ratios.size(); ++k)
        sizes_.push_back({least[i] / std::sqrt(ratios[k]), least[i] * std::sqrt(ratios[k])});
    }
  }

  std::vector<float> values() const {
    std::vector<float> all;
    for (int64_t cell = 0; cell < cells_.count(); ++cell) {
      const std::array place = {cell / cells_[1], cell % cells_[1]};
      for (const auto& size : sizes_) {
        for (int k = 0; k < 4; ++k) {
          const int a = 1 - k % 2;
          const float centre = (static_cast<float>(place[a]) + offset_) * steps_[a];
          const float edge = (centre + (k < 2 ? -size[a] : size[a]) / 2) / image_[a];
          all.push_back(clips_ ? std::clamp(edge, 0.0F, 1.0F) : edge);
        }
      }
    }
    for (size_t i = 0, edges = all.size(); i < edges; ++i)
      all.push_back(variances_[i % variances_.size()]);
    return all;
  }

  void forward(Run& r) const override {
    r.map(r.top(0).reshaped({-1}), Identity{}, r.constant(values()));
  }

  void to_onnx(OnnxWriter& w) const override {
    w.top(0, w.graph.constant(Array{w.out(), values()}));
  }

  Shape cells_;
  std::array<float, 2> image_ = {}, steps_ = {};  // height first, as in sizes_
  std::vector<std::array<float, 2>> sizes_;
  std::vector<float> variances_;
  float offset_ = 0;
  bool clips_ = false;
};

MINI_REGISTER_LAYER("PriorBox", PriorBox)
    .doc(
        "The boxes around each cell of bottom 0, in shares of the size of the images in bottom 1. "
        "Row "
        "0 of the top has each box's left, top, right and bottom, and row 1 its four variances. A "
        "`step` is by default the image's side over the number of cells.")
    .example(
        "prior_box_param { min_size: 2 max_size: 4 aspect_ratio: 2 clip: true variance: [0.1, 0.1, "
        "0.2, 0.2] }",
        {{1, 2, 2, 3}, {1, 3, 8, 9}})
    .example("prior_box_param { min_size: 3 flip: false img_size: 9 step: 4 offset: 0.25 }",
             {{1, 2, 2, 2}, {1, 3, 8, 8}})
    .example("prior_box_param { min_size: 3 img_h: 9 img_w: 7 step_h: 4 step_w: 3 }",
             {{1, 2, 1, 2}, {1, 3, 8, 8}});

}  // namespace
}  // namespace mini
