// The ONNX forms of the layers that move values, or are constants.
#include <algorithm>

#include "core/export/onnx/step.h"

namespace mini::onnx {
namespace {

int axis_or(const Step& s, const Options& o, const char* older_field) {
  return s.axis(o, o.has(older_field) ? older_field : "axis");
}

Tops reshape(const Step& s) { return {s.shaped_as_top(s.bottoms[0])}; }

Tops split(const Step& s) {
  Tops tops(s.node.tops.size(), s.bottoms[0]);
  return tops;
}

Tops concat(const Step& s) {
  return {
      s.op("Concat", s.bottoms, {{"axis", axis_or(s, s.options("concat_param"), "concat_dim")}})};
}

Tops slice(const Step& s) {
  const Options o = s.options("slice_param");
  const int axis = axis_or(s, o, "slice_dim");
  Integers ends = o.integers("slice_point");
  if (ends.empty())
    return s.graph.node("Split", s.bottoms, {{"axis", axis}}, static_cast<int>(s.node.tops.size()));
  ends.push_back(INT64_MAX);
  Tops tops;
  for (size_t i = 0; i < ends.size(); ++i)
    tops.push_back(s.slice(s.bottoms[0], axis, i == 0 ? 0 : ends[i - 1], ends[i]));
  return tops;
}

Tops crop(const Step& s) {
  const Options o = s.options("crop_param");
  const int first = s.axis(o);
  const Integers axes = axes_from(first, s.in().rank());
  Integers starts = o.integers("offset");
  starts.resize(axes.size(), starts.empty() ? 0 : starts[0]);
  Integers ends = starts;
  for (size_t i = 0; i < axes.size(); ++i) ends[i] += s.out().dims()[axes[i]];
  const bool fixed = s.out().slice(first) == s.other.tops[0].shape.slice(first);
  const Name from = s.integers(starts);
  const Name to =
      fixed ? s.integers(ends)
            : s.op("Add", {from, s.slice(s.op("Shape", {s.bottoms[1]}), 0, first, INT64_MAX)});
  return {s.op("Slice", {s.bottoms[0], from, to, s.integers(axes)})};
}

Tops tile(const Step& s) {
  const Options o = s.options("tile_param");
  const Shape repeats = ones(s.in().rank()).with(s.axis(o), o.integer("tiles"));
  return {s.op("Tile", {s.bottoms[0], s.integers(repeats.dims())})};
}

Tops permute(const Step& s) {
  Integers order = s.options("permute_param").integers("order");
  for (const int64_t axis : axes_from(0, s.in().rank())) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return {order.empty() ? s.bottoms[0] : s.op("Transpose", s.bottoms, {{"perm", order}})};
}

Tops shuffle_channel(const Step& s) {
  const int64_t groups = s.options("shuffle_channel_param").integer("group");
  const Name grouped = s.reshape(s.bottoms[0], {-1, groups, s.in()[1] / groups, s.in().count(2)});
  return {s.shaped_as_top(s.op("Transpose", {grouped}, {{"perm", Integers{0, 2, 1, 3}}}))};
}

Tops batch_reindex(const Step& s) {
  return {s.op("Gather", {s.bottoms[0], s.op("Cast", {s.bottoms[1]}, {{"to", kInt64}})})};
}

Tops parameter(const Step& s) { return {s.weight(0)}; }

// One with random fillers has become an input.
Tops dummy_data(const Step& s) {
  const std::vector<Options> fillers = s.options("dummy_data_param").children("data_filler");
  Tops tops;
  for (int i = 0; i < std::ssize(s.node.tops); ++i) {
    const float value = fillers.empty() ? 0 : fillers[i % fillers.size()].real("value");
    tops.push_back(s.op("Expand", {s.scalar(value), s.integers(s.out(i).dims())}));
  }
  return tops;
}

}  // namespace

Forms shape_forms() {
  return {{"BatchReindex", batch_reindex},
          {"Concat", concat},
          {"Crop", crop},
          {"DummyData", dummy_data},
          {"Flatten", reshape},
          {"Parameter", parameter},
          {"Permute", permute},
          {"Reshape", reshape},
          {"ShuffleChannel", shuffle_channel},
          {"Slice", slice},
          {"Split", split},
          {"Tile", tile}};
}

}  // namespace mini::onnx
