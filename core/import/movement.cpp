// Operators that only move elements, of constants and of blobs alike.
#include <algorithm>

#include "core/import/reader.h"

namespace mini {
namespace {

int64_t index_in(int64_t index, int64_t size) {
  if (index < -size || index >= size)
    require(false, cat("the index ", index, " is outside an axis of ", size));
  return index < 0 ? index + size : index;
}

MINI_REGISTER_IMPORT({"Identity"}, [](OnnxReader& r) { return r.in(); });

MINI_REGISTER_IMPORT({"Reshape"}, [](OnnxReader& r) {
  const Given& x = r.in();
  Integers dims = r.in(1).integers();
  const bool copies = r.integer("allowzero", 0) == 0;
  for (int a = 0; a < std::ssize(dims); ++a) {
    if (dims[a] == 0 && copies) dims[a] = x.dim(a);
    require(dims[a] >= -1, cat("it asks for the size ", dims[a]));
  }
  if (const auto open = std::ranges::find(dims, -1); open != dims.end()) {
    *open = 1;
    require(std::ranges::min(dims) > 0, "its open size cannot be worked out");
    *open = x.count() / Shape(dims).count();
  }
  return x.reshaped(Shape(dims));
});

MINI_REGISTER_IMPORT({"Flatten"}, [](OnnxReader& r) {
  const Given& x = r.in();
  const int64_t given = r.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.axis(given);
  return x.reshaped({x.shape.count(0, axis), x.shape.count(axis)});
});

MINI_REGISTER_IMPORT({"Squeeze"}, [](OnnxReader& r) {
  Integers dims = r.in().shape.dims();
  const std::optional<Integers> axes = r.list("axes", 1);
  for (const int64_t axis : axes.value_or(Integers{})) dims[r.in().axis(axis)] = -1;
  std::erase(dims, axes ? -1 : 1);
  return r.in().reshaped(Shape(dims));
});

MINI_REGISTER_IMPORT({"Unsqueeze"}, [](OnnxReader& r) {
  Integers dims = r.in().shape.dims();
  const Integers axes = r.list("axes", 1).value_or(Integers{});
  std::set<int64_t> places;
  for (const int64_t axis : axes)
    places.insert(index_in(axis, std::ssize(dims) + std::ssize(axes)));
  require(places.size() == axes.size(), "it names an axis twice");
  for (const int64_t place : places) dims.insert(dims.begin() + place, 1);
  return r.in().reshaped(Shape(dims));
});

MINI_REGISTER_IMPORT({"Transpose"}, [](OnnxReader& r) {
  Integers reversed = axes_from(0, r.in().rank());
  std::ranges::reverse(reversed);
  return r.net.moved(r.in(),
                     [&](const Given& x) { return x.transposed(r.integers("perm", reversed)); });
});

MINI_REGISTER_IMPORT({"Expand"}, [](OnnxReader& r) {
  return r.net.moved(r.in(), [&](const Given& x) { return x.expanded(Shape(r.in(1).integers())); });
});

MINI_REGISTER_IMPORT({"Tile"}, [](OnnxReader& r) {
  const Integers times = r.in(1).integers();
  require(std::ssize(times) == r.in().rank(), "it has no count for some axis");
  tracked_count(Shape(times) + r.in().shape);
  return r.net.moved(r.in(), [&](Given x) {
    for (int a = 0; a < x.rank(); ++a) {
      const Shape apart = {x.shape.count(0, a), 1, x.shape.count(a)};
      x = x.reshaped(apart)
              .expanded(apart.with(1, times[a]))
              .reshaped(x.shape.with(a, x.dim(a) * times[a]));
    }
    return x;
  });
});

MINI_REGISTER_IMPORT({"Slice"}, [](OnnxReader& r) {
  Given x = r.in();
  const Integers starts = r.list("starts", 1).value_or(Integers{});
  const Integers ends = r.list("ends", 2).value_or(Integers{});
  const Integers axes = r.list("axes", 3).value_or(axes_from(0, static_cast<int>(starts.size())));
  const Integers steps = r.list("steps", 4).value_or(Integers(starts.size(), 1));
  require(ends.size() == starts.size() && axes.size() == starts.size() &&
              steps.size() == starts.size() && std::ranges::count(steps, 0) == 0,
          "its starts, ends, axes and steps do not fit each other");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = x.axis(axes[i]);
    const int64_t size = x.dim(axis);
    const int64_t back = steps[i] < 0 ? 1 : 0;
    const auto bound = [&](int64_t at, int64_t least) {
      return std::min(std::max(at < 0 ? at + size : at, least), size - back);
    };
    tracked_count({size});
    Integers indices;
    for (int64_t at = bound(starts[i], 0), end = bound(ends[i], -back);
         back > 0 ? at > end : at < end; at += steps[i])
      indices.push_back(at);
    x = r.net.taken(x, axis, indices);
  }
  return x;
});

MINI_REGISTER_IMPORT({"Split"}, [](OnnxReader& r) {
  const int axis = r.in().axis(r.integer("axis", 0));
  const int64_t size = r.in().dim(axis);
  r.expect("num_outputs", r.outputs());
  Integers even(r.outputs(), (size + r.outputs() - 1) / r.outputs());
  even.back() = size - (r.outputs() - 1) * even[0];
  const Integers sizes = r.list("split", 1).value_or(even);
  require(std::ssize(sizes) == r.outputs(), "it has no size for some output");
  Givens parts;
  for (int64_t first = 0; const int64_t part : sizes) {
    require(part >= 0 && first + part <= size, "its parts do not fit the axis");
    parts.push_back(
        r.net.moved(r.in(), [&](const Given& x) { return x.sliced(axis, first, part); }));
    r.out(static_cast<int>(parts.size()) - 1, parts.back());
    first += part;
  }
  return parts[0];
});

MINI_REGISTER_IMPORT({"Gather(x, $i)"}, [](OnnxReader& r) {
  const Given& x = r["x"];
  const int axis = x.axis(r.integer("axis", 0));
  Integers indices = r["i"].integers();
  for (int64_t& index : indices) index = index_in(index, x.dim(axis));
  return r.net.taken(x, axis, indices)
      .reshaped(x.shape.slice(0, axis) + r["i"].shape + x.shape.slice(axis + 1));
});

MINI_REGISTER_IMPORT({"GatherElements"}, [](OnnxReader& r) {
  const Shape& whole = r.in().shape;
  const Shape& shape = r.in(1).shape;
  const Integers indices = r.in(1).integers();
  const int axis = r.in().axis(r.integer("axis", 0));
  for (int a = 0; a < whole.rank(); ++a)
    require(shape.rank() == whole.rank() && (a == axis || shape[a] <= whole[a]),
            "its indices do not fit");
  Integers strides = strides_of(whole);
  const int64_t stride = std::exchange(strides[axis], 0);
  Integers positions = positions_of(shape, strides, 0);
  for (size_t i = 0; i < positions.size(); ++i)
    positions[i] += stride * index_in(indices[i], whole[axis]);
  return r.net.moved(r.in(), [&](const Given& x) { return x.picked(shape, positions); });
});

MINI_REGISTER_IMPORT({"GatherND"}, [](OnnxReader& r) {
  r.expect("batch_dims", 0);
  const Given& x = r.in();
  const Integers indices = r.in(1).integers();
  const int depth = x.axis(std::max<int64_t>(r.in(1).dim(-1), 1) - 1) + 1;
  Integers rows(indices.size() / depth);
  for (size_t i = 0; i < indices.size(); ++i) {
    const int64_t size = x.shape[static_cast<int>(i % depth)];
    rows[i / depth] = rows[i / depth] * size + index_in(indices[i], size);
  }
  return r.net.taken(x.reshaped({x.shape.count(0, depth), x.shape.count(depth)}), 0, rows)
      .reshaped(r.in(1).shape.slice(0, r.in(1).rank() - 1) + x.shape.slice(depth));
});

MINI_REGISTER_IMPORT({"DepthToSpace", "SpaceToDepth"}, [](OnnxReader& r) {
  const int64_t b = r.integer("blocksize");
  require(r.in().rank() == 4 && b > 0 && b < (1 << 14), "it needs images and a block size");
  return r.net.moved(r.in(), [&](const Given& x) {
    const auto [n, c, h, w] = std::array{x.dim(0), x.dim(1), x.dim(2), x.dim(3)};
    if (r.type() == "SpaceToDepth")
      return x.reshaped({n, c, h / b, b, w / b, b})
          .transposed({0, 3, 5, 1, 2, 4})
          .reshaped({n, c * b * b, h / b, w / b});
    const Given spread =
        r.text("mode", "DCR") == "DCR"
            ? x.reshaped({n, b, b, c / b / b, h, w}).transposed({0, 3, 4, 1, 5, 2})
            : x.reshaped({n, c / b / b, b, b, h, w}).transposed({0, 1, 4, 2, 5, 3});
    return spread.reshaped({n, c / b / b, h * b, w * b});
  });
});

}  // namespace
}  // namespace mini
