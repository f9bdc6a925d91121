// DetectionOutput, from SSD: the likeliest boxes, without those that overlap a likelier one.
#include <cfloat>

#include "core/import/reader.h"
#include "layers/built_in.h"

namespace mini {
namespace {

using Box = std::array<float, 4>;  // left, top, right, bottom

float area_of(const Box& b) { return std::max(b[2] - b[0], 0.0F) * std::max(b[3] - b[1], 0.0F); }

float overlap_of(const Box& a, const Box& b) {
  const float both = area_of(
      {std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  return both > 0 ? both / (area_of(a) + area_of(b) - both) : 0;
}

class DetectionOutput : public Layer {
  struct Detection {
    float score;
    int64_t label, prior;
  };

  void setup(Setup& s) override {
    const Options o = s.options("detection_output_param");
    const Options nms = o.child("nms_param");
    if (!o.flag("share_location") || nms.real("eta") != 1 || o.text("code_type") == "CORNER_SIZE")
      o.refuse(
          "",
          "minitrain decodes one box for all classes, as CORNER or CENTER_SIZE, with an eta of 1",
          "remove the layer, and decode the blobs that mini_run writes");
    classes_ = o.extent("num_classes");
    background_ = o.integer("background_label_id");
    by_centre_ = o.text("code_type") == "CENTER_SIZE";
    has_variances_ = !o.flag("variance_encoded_in_target");
    least_score_ = o.has("confidence_threshold") ? o.real("confidence_threshold") : -FLT_MAX;
    most_overlap_ = nms.real("nms_threshold");

    const Port priors = s.bottom(2).rank(3).no_gradient();
    priors_ = ceil_div(priors.dim(2), 4);
    priors.shaped({1, 2, 4 * priors_},
                  "bottom 2 joins the tops of the PriorBox layers along axis 2");
    const int64_t images = s.bottom(0).min_rank(1).dim(0);
    for (int i = 0; i < 2; ++i) {
      const Port x = s.bottom(i).no_gradient().finite();
      const Shape wanted = {images, Shape{priors_, i == 0 ? 4 : classes_}.count()};
      if (x.count() != wanted.count())
        x.mismatch(
            cat("the bottom has the shape ", x.shape(), ", and ", priors_, " priors need ", wanted),
            "each prior has four offsets in bottom 0, and num_classes scores in bottom 1", wanted);
    }
    const auto at_most = [](int64_t limit, int64_t all) {
      return limit > 0 ? std::min(limit, all) : all;
    };
    candidates_ = at_most(nms.integer("top_k"), priors_);
    rows_ = at_most(o.integer("keep_top_k"), classes_ * candidates_);
    s.top(0, {1, 1, images * rows_, 7}).no_gradient();
    s.mixes_samples();
    s.runs_only_on(DeviceKind::cpu);
  }

  Box decoded(const float* offsets, const float* prior) const {
    Box d;
    for (int k = 0; k < 4; ++k) d[k] = offsets[k] * (has_variances_ ? prior[4 * priors_ + k] : 1);
    Box box;
    for (int a = 0; a < 2; ++a) {
      const float side = prior[a + 2] - prior[a];
      const float centre = d[a] * side + (prior[a] + prior[a + 2]) / 2;
      const float half = std::exp(d[a + 2]) * side / 2;
      box[a] = by_centre_ ? centre - half : prior[a] + d[a];
      box[a + 2] = by_centre_ ? centre + half : prior[a + 2] + d[a + 2];
    }
    return box;
  }

  static void keep_best(std::vector<Detection>& all, int64_t most) {
    std::ranges::stable_sort(all, std::greater(), &Detection::score);
    all.resize(std::min(std::ssize(all), most));
  }

  std::vector<Detection> detect(const float* scores, const std::vector<Box>& boxes) const {
    std::vector<Detection> kept;
    for (int64_t label = 0; label < classes_; ++label) {
      std::vector<Detection> candidates;
      for (int64_t p = 0; p < priors_ && label != background_; ++p) {
        if (scores[p * classes_ + label] > least_score_)
          candidates.push_back({scores[p * classes_ + label], label, p});
      }
      keep_best(candidates, candidates_);
      const auto first = std::ssize(kept);
      for (const Detection& one : candidates) {
        const auto hides = [&](const Detection& other) {
          return overlap_of(boxes[one.prior], boxes[other.prior]) > most_overlap_;
        };
        if (std::none_of(kept.begin() + first, kept.end(), hides)) kept.push_back(one);
      }
    }
    keep_best(kept, rows_);
    return kept;
  }

  void forward(Run& r) const override {
    auto* out = r.top(0).data<float>();
    for (int64_t n = 0; n < r.top(0).dim(2) / rows_; ++n) {
      std::vector<Box> boxes(priors_);
      for (int64_t p = 0; p < priors_; ++p)
        boxes[p] = decoded(r.bottom(0).data<float>() + 4 * (n * priors_ + p),
                           r.bottom(2).data<float>() + 4 * p);
      std::vector<Detection> found =
          detect(r.bottom(1).data<float>() + n * priors_ * classes_, boxes);
      found.resize(rows_, {0, -1, priors_});
      boxes.emplace_back();
      for (const auto& [score, label, prior] : found) {
        out = std::ranges::copy(std::array{static_cast<float>(n), static_cast<float>(label), score},
                                out)
                  .out;
        out = std::ranges::copy(boxes[prior], out).out;
      }
    }
  }

  // As [images, priors, 4].
  OnnxWriter::Name onnx_boxes(OnnxWriter& w) const {
    const auto row = [&](int i) {
      return w.reshape(w.slice(w.bottom(2), 1, i, i + 1), {1, priors_, 4});
    };
    const auto pair = [&](const OnnxWriter::Name& x, int first) {
      return w.slice(x, 2, first, first + 2);
    };
    const auto priors = row(0);
    auto d = w.reshape(w.bottom(0), {0, priors_, 4});
    if (has_variances_) d = w.op("Mul", {d, row(1)});
    if (!by_centre_) return w.op("Add", {priors, d});
    const auto sides = w.op("Sub", {pair(priors, 2), pair(priors, 0)});
    const auto middles = w.affine(w.op("Add", {pair(priors, 0), pair(priors, 2)}), 0.5F, 0);
    const auto centres = w.op("Add", {w.op("Mul", {pair(d, 0), sides}), middles});
    const auto halves = w.affine(w.op("Mul", {w.op("Exp", {pair(d, 2)}), sides}), 0.5F, 0);
    return w.op("Concat", {w.op("Sub", {centres, halves}), w.op("Add", {centres, halves})},
                {{"axis", 2}});
  }

  // The scores that are left stay in their places among lowest ones, so that every size is fixed.
  void to_onnx(OnnxWriter& w) const override {
    const auto boxes = onnx_boxes(w);
    const auto lowest = w.scalar(-FLT_MAX);
    auto scores = w.op("Transpose", {w.reshape(w.bottom(1), {0, priors_, classes_})},
                       {{"perm", Integers{0, 2, 1}}});
    const auto nothing = w.op("Expand", {lowest, w.op("Shape", {scores})});
    Array counts{{classes_, 1}, std::vector<float>(classes_, 1)};
    if (background_ >= 0 && background_ < classes_) counts.values[background_] = 0;
    scores =
        w.op("Where", {w.op("Greater", {w.graph.constant(counts), w.scalar(0)}), scores, lowest});
    const auto best = w.graph.node("TopK", {scores, w.integers({candidates_})}, {{"axis", 2}}, 2);
    scores = w.op("ScatterElements", {nothing, best[1], best[0]}, {{"axis", 2}});
    const auto chosen =
        w.op("NonMaxSuppression",
             {boxes, scores, w.integers({rows_}), w.scalar(most_overlap_), w.scalar(least_score_)});
    const auto left = w.op("ScatterND", {nothing, chosen, w.op("GatherND", {scores, chosen})});
    const auto kept =
        w.graph.node("TopK", {w.reshape(left, {0, -1}), w.integers({rows_})}, {{"axis", 1}}, 2);

    const auto column = [&](const OnnxWriter::Name& x) { return w.reshape(x, {0, rows_, 1}); };
    const auto labels = w.as_floats(w.op("Div", {column(kept[1]), w.integers({priors_})}));
    const auto places = w.op("Mod", {column(kept[1]), w.integers({priors_})});
    const auto found = w.op(
        "Concat", {labels, column(kept[0]), w.op("GatherND", {boxes, places}, {{"batch_dims", 1}})},
        {{"axis", 2}});
    const auto rows = w.op("Where", {w.op("Greater", {column(kept[0]), lowest}), found,
                                     w.graph.constant(Array{{6}, {-1, 0, 0, 0, 0, 0}})});
    const auto numbers =
        w.op("Range", {w.scalar(0), w.op("Squeeze", {w.as_floats(w.size(0, 0))}), w.scalar(1)});
    const auto images = w.op("Expand", {w.reshape(numbers, {-1, 1, 1}), w.op("Shape", {labels})});
    w.top(0, w.reshape(w.op("Concat", {images, rows}, {{"axis", 2}}), {1, 1, -1, 7}));
  }

  int64_t classes_ = 0, background_ = 0, priors_ = 0;
  int64_t candidates_ = 0;  // of each class
  int64_t rows_ = 0;        // of each image
  float least_score_ = 0, most_overlap_ = 0;
  bool by_centre_ = false, has_variances_ = true;
};

MINI_REGISTER_LAYER("DetectionOutput", DetectionOutput)
    .traits({.gives_boxes = true})
    .doc(
        "Moves the priors of bottom 2 by the offsets of bottom 0, and keeps those whose scores in "
        "bottom 1 are best. Each image gets `keep_top_k` rows, with the best first. A row has the "
        "image's number, the class, the score, and the box's left, top, right and bottom as shares "
        "of the image's size. Rows that are left over have the class -1 and zeros. It runs on the "
        "CPU, and passes no gradient.")
    .example(
        "detection_output_param { num_classes: 3 code_type: CENTER_SIZE keep_top_k: 4 "
        "confidence_threshold: 0.1 "
        "nms_param { nms_threshold: 1 top_k: 3 } }",
        {{2, 20}, {2, 15}, {1, 2, 20}});

// What to_onnx writes after the boxes are decoded.
constexpr const char* kSuppression =
    "Concat(Expand(Reshape(Range(0, $images, 1), $shape0), Shape(labels)), "
    "Where(Greater(Reshape(kept=TopK(flat=Reshape(ScatterND(nothing=Expand(lowest, $shape6), "
    "chosen=NonMaxSuppression(boxes, spread=ScatterElements(nothing, TopK.1(all, $candidates), "
    "best=TopK(all=Where($counted, turned=Transpose(scores), $lowest), $candidates)), "
    "$most, $overlap, $least), GatherND(spread, chosen)), $shape1), $rows), $shape2), lowest), "
    "found=Concat(labels=Cast(Div(Reshape(places=TopK.1(flat, rows), $shape3), $priors)), "
    "Reshape(kept, $shape5), "
    "picked=GatherND(boxes, Mod(Reshape(places, $shape4), $divisor))), $padding))";

// The boxes become offsets from priors that are all zeros.
MINI_REGISTER_IMPORT({kSuppression}, [](OnnxReader& r) {
  const auto refuse_unless = [](bool holds) { require(holds, "it is no DetectionOutput"); };
  const Given& boxes = r["boxes"];
  const Given& scores = r["scores"];
  const Given& counted = r["counted"];
  refuse_unless(scores.rank() == 3 && boxes.shape == scores.shape.with(2, 4));
  for (const char* name : {"candidates", "most", "rows", "overlap", "least", "priors", "divisor"})
    refuse_unless(r[name].count() == 1);
  const auto priors = static_cast<double>(boxes.dim(1));
  const double rows = r.scalar("rows");
  const double candidates = r.scalar("candidates");
  refuse_unless(r.scalar("priors") == priors && r.scalar("divisor") == priors &&
                r.scalar("most") == rows && candidates >= 1 && candidates <= priors && rows >= 1 &&
                rows <= candidates * static_cast<double>(scores.dim(2)));
  refuse_unless(counted.shape == Shape{scores.dim(2), 1} && r["padding"].count() == 6 &&
                r["lowest"].uniform() == -FLT_MAX);
  for (int k = 0; k < 6; ++k) refuse_unless(r["padding"][k] == (k == 0 ? -1 : 0));
  r.of("labels").integer("to");
  refuse_unless(r.integer("axis") == 2 && r.of("kept").integer("axis") == 1 &&
                r.of("picked").integer("batch_dims") == 1 &&
                r.of("turned").integers("perm") == Integers{0, 2, 1});
  for (const char* name : {"spread", "best", "found"})
    refuse_unless(r.of(name).integer("axis") == 2);
  int64_t background = -1;
  for (int64_t label = 0; label < counted.count(); ++label) {
    if (counted[label] == 0) refuse_unless(std::exchange(background, label) < 0);
  }
  const Shape zeros = {1, 2, 4 * boxes.dim(1)};
  return r.net
      .add("DetectionOutput",
           {boxes, scores, Given::constant(zeros, std::vector<double>(zeros.count()))},
           cat("detection_output_param { num_classes: ", counted.count(), " background_label_id: ",
               background, " code_type: CORNER variance_encoded_in_target: true keep_top_k: ",
               static_cast<int64_t>(rows), " confidence_threshold: ", r.scalar("least"),
               " nms_param { nms_threshold: ", r.scalar("overlap"),
               " top_k: ", static_cast<int64_t>(candidates), " } }"))
      .reshaped({boxes.dim(0), static_cast<int64_t>(rows), 7});
});

}  // namespace
}  // namespace mini
