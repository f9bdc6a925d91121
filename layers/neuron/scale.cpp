// Scale and Bias: y = x * scale + bias, where the two span some axes of x and repeat along the
// others. The layer's own operand is a parameter or a second bottom.
#include "core/import/reader.h"
#include "layers/mini.h"

namespace mini {
namespace {

template <bool Scales>
class AffineLayer : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options(Scales ? "scale_param" : "bias_param");
    const Port x = s.bottom(0);
    given_ = s.bottom_count() > 1;
    has_bias_ = !Scales || o.flag("bias_term");
    const int64_t asked = given_ ? s.bottom(1).rank() : o.integer("num_axes");
    if (asked == 0) o.hint("axis");
    const int first = asked == 0 ? 0 : x.axis(o, "axis");
    const int64_t end = asked == -1 ? x.rank() : first + asked;
    if (end < first || end > x.rank()) {
      x.mismatch(cat("the operand spans ", asked, " axes from axis ", first,
                     ", and the bottom has the shape ", x.shape()),
                 "correct axis or num_axes");
    }
    const Shape span = x.shape().slice(first, static_cast<int>(end));
    if (given_) {
      s.bottom(1).shaped(span, "the second bottom must match the first from `axis` on");
    } else {
      s.param(span, o.has("filler") ? Filler::from(o.child("filler"), span)
                                    : Filler::constant(Scales ? 1 : 0))
          .named(Scales ? "weight" : "bias");
    }
    if (Scales && has_bias_) s.param(span, o.child("bias_filler")).named("bias");
    trailing_ = span.rank() == 0 ? 0 : x.rank() - static_cast<int>(end);
    const bool by_channel = span.rank() == 0 || (span.rank() == 1 && first == 1);
    channels_ = by_channel && !given_ && x.rank() > 1 ? x.shape()[1] : 0;
    lay_out(x, s.top(0, x.shape()), first, static_cast<int>(end));
    if (given_) s.bottom(1).any_type();
    s.backward_reads(given_ ? std::vector<Slot>{x, s.bottom(1)} : std::vector<Slot>{x});
    s.formulas();
  }

  // The usual operands line up with channels-last. For any other, x is plain [outer, span, inner].
  void lay_out(const Port& x, const Port& y, int first, int end) {
    const Shape shape = x.shape();
    const int64_t span = shape.count(first, end);
    const bool lines_up = shape.rank() > 1 && (span == 1 || (first <= 1 && end <= 2));
    operand_ = {1, span, 1};
    if (lines_up) operand_ = {first == 0 && end > 0 ? shape[0] : 1, 1, end == 2 ? shape[1] : 1};
    for (const Port& port : {x, y}) {
      if (lines_up) {
        span == 1 ? port.any_type().any_layout() : port.any_type().channels_last();
      } else {
        port.any_type().seen_as({shape.count(0, first), span, shape.count(end)});
      }
    }
    if (!lines_up && shape.count(end) == 1) operand_ = {1, 1, span};
  }

  Term operand(const Run& r, Slot slot) const { return Term(r.at(slot)).as(operand_); }

  void forward(Run& r) const override {
    const Term x = r.bottom(0);
    r.write(r.top(0),
            (Scales ? x * operand(r, scale()) : x) + (has_bias_ ? operand(r, bias()) : 0));
  }

  void backward(Run& r) const override {
    const Term dy = r.top_diff(0);
    if (Scales) r.write(r.at(scale().diff()), (dy * r.bottom(0)).sum(operand_));
    if (has_bias_) r.write(r.at(bias().diff()), dy.sum(operand_));
    r.write(r.bottom_diff(0), Scales ? dy * operand(r, scale()) : dy);
  }

  std::optional<Affine> as_affine(const std::vector<Array>& weights) const override {
    if (channels_ == 0) return {};
    const auto at = [](const Array& blob, int64_t c) {
      return blob.values[c % blob.values.size()];
    };
    Affine affine;
    for (int64_t c = 0; c < channels_; ++c) {
      affine.gain.push_back(Scales ? at(weights[0], c) : 1);
      affine.shift.push_back(has_bias_ ? at(weights.back(), c) : 0);
    }
    return affine;
  }

  bool absorb(const Affine& affine, LayerDraft& self) const override {
    if (!Scales || channels_ == 0 || self.weights[0].shape.rank() != 1) return false;
    fold_into(self.weights, {1, channels_}, affine);
    self.options.set("scale_param.bias_term", true);
    return true;
  }

  // Caffe lines an operand up at `axis` and ONNX at the last one, so it gets trailing axes of 1.
  void to_onnx(OnnxWriter& w) const override {
    const Shape span = given_ ? w.in(1) : w.param_shape(0);
    const Shape lined_up = span + ones(trailing_);
    OnnxWriter::Name operand = given_ ? w.bottom(1) : w.param(0, lined_up);
    if (given_ && trailing_ > 0)
      operand = w.op("Unsqueeze", {operand, w.integers(axes_from(span.rank(), lined_up.rank()))});
    const OnnxWriter::Name y = w.op(Scales ? "Mul" : "Add", {w.bottom(0), operand});
    w.top(0, Scales && has_bias_ ? w.op("Add", {y, w.param(bias().index, lined_up)}) : y);
  }

  Slot scale() const { return given_ ? Slot{Role::bottom, 1} : Slot{Role::param, 0}; }
  Slot bias() const { return Scales ? Slot{Role::param, given_ ? 0 : 1} : scale(); }

  Dims operand_{};
  bool given_ = false;
  bool has_bias_ = false;
  int trailing_ = 0;      // axes after the span
  int64_t channels_ = 0;  // if its parameters have a value for each, or one for all
};

MINI_REGISTER_LAYER("Scale", AffineLayer<true>)
    .doc(
        "`y = weight * x + bias`, where both span `num_axes` axes from `axis` and repeat along "
        "the others. The bias needs `bias_term`. A second bottom takes the place of the weight.")
    .example("scale_param { bias_term: true }", {{2, 3, 4}})
    .example("scale_param { axis: 0 bias_term: true }", {{2, 3, 4}, {2, 3}});
MINI_REGISTER_LAYER("Bias", AffineLayer<false>)
    .doc(
        "`y = x + bias`, where the bias spans `num_axes` axes from `axis` and repeats along the"
        " others. A second bottom takes the place of the parameter.")
    .example("bias_param { num_axes: -1 }", {{2, 3, 4}})
    .example("", {{2, 3, 4}, {3}});

// The constants must fill a run of the axes of x.
Given as_affine_layer(OnnxReader& r, const Given& x, bool scales, Givens operands) {
  for (Given& operand : operands) {
    require(operand.rank() <= x.rank() && broadcast(x.shape, operand.shape) == x.shape, "it grows");
    operand = operand.shrunk(x.rank());
  }
  const Shape shape = operands[0].shape;
  int first = 0;
  int end = x.rank();
  while (first < end && shape[first] == 1) ++first;
  while (first < end && shape[end - 1] == 1) --end;
  require(first < end && shape.slice(first, end) == x.shape.slice(first, end) &&
              operands.back().shape == shape,
          "it repeats between its axes");
  const bool by_row = first > 1 && first == x.rank() - 1;
  const std::string fields = cat(first == 1 ? "" : cat("axis: ", by_row ? -1 : first),
                                 end - first == 1 ? "" : cat(" num_axes: ", end - first),
                                 operands.size() > 1 ? " bias_term: true" : "");
  const auto layer = [&](const Given& bottom) {
    return r.net.add(
        scales ? "Scale" : "Bias", {bottom},
        fields.empty() ? "" : cat(scales ? "scale" : "bias", "_param { ", fields, " }"), operands);
  };
  Given y = by_row ? r.net.add_by_row(x, layer) : layer(x);
  y.integral = x.integral;
  return y;
}

MINI_REGISTER_IMPORT({"Add(x, $b)"},
                     [](OnnxReader& r) { return as_affine_layer(r, r["x"], false, {r["b"]}); });
MINI_REGISTER_IMPORT({"Mul(x, $w)"},
                     [](OnnxReader& r) { return as_affine_layer(r, r["x"], true, {r["w"]}); });
MINI_REGISTER_IMPORT({"Add(Mul(x, $w), $b)"}, [](OnnxReader& r) {
  return as_affine_layer(r, r["x"], true, {r["w"], r["b"]});
});

}  // namespace
}  // namespace mini
