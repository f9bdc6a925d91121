#include "core/import/net_draft.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/import/route.h"
#include "core/net/net.h"

namespace mini {
namespace {

Integers without_ones(const Shape& shape) {
  Integers dims = shape.dims();
  std::erase(dims, 1);
  return dims;
}

Options blocks_of(const std::string& options) {
  return Options::parse_net("layer { " + options + " }").children("layer")[0];
}

// The layer's own set-up says what it takes and gives.
Net net_of_one(const std::string& type, const Givens& bottoms, Options layer, int tops) {
  Options net = Options::net();
  for (size_t i = 0; i < bottoms.size(); ++i) {
    const std::string dims =
        bottoms[i].rank() > 0 ? "dim: " + bracketed(bottoms[i].shape.dims()) : "";
    net.add("layer",
            blocks_of(cat("type: 'Input' top: 'x", i, "' input_param { shape { ", dims, " } }")));
    layer.add("bottom", cat('x', i));
  }
  for (int i = 0; i < tops; ++i) layer.add("top", cat('y', i));
  return Net::build(net.add("layer", layer.set("type", type)), {});
}

}  // namespace

std::string each_or_all(const Integers& values) {
  const bool alike = !values.empty() && std::ranges::count(values, values[0]) == std::ssize(values);
  return alike ? cat(values[0]) : bracketed(values);
}

std::string real_text(double value) { return exact(static_cast<float>(value)); }

int NetDraft::new_blob(const Shape& shape) {
  shapes_.push_back(shape);
  makers_.push_back(static_cast<int>(entries_.size()));
  return static_cast<int>(shapes_.size()) - 1;
}

Given NetDraft::input(const std::string& name, const Shape& shape, bool integral, bool fixed) {
  scope = name;
  const std::string sizes =
      shape.rank() > 0 ? "shape { dim: " + bracketed(shape.dims()) + " }" : "shape { }";
  known_.clear();
  Given x = add("Input", {}, "input_param { " + sizes + " }");
  names_[x.blob] = name;
  if (fixed && shape.rank() > 0) x = add("Reshape", {x}, "reshape_param { " + sizes + " }");
  x.integral = integral;
  if (integral) x.source = std::make_shared<Given>(x);
  return x;
}

Givens NetDraft::add_with_tops(const std::string& type, const Givens& bottoms,
                               const std::string& options, const Givens& weights, int tops) {
  require(std::ssize(entries_) < 4 * kMostLayers,
          cat("a net has at most ", kMostLayers, " layers"));
  Entry entry{type, scope, {}, {}, blocks_of(options), weights};
  std::string key = cat(type, tops, options);
  for (const Given& bottom : bottoms)
    key += cat(' ', entry.bottoms.emplace_back(stored(bottom).blob));

  const auto known = weights.empty() ? known_.find(key) : known_.end();
  if (known == known_.end()) {
    const Net net = net_of_one(type, bottoms, entry.options, tops);
    const Node& node = net.nodes.back();
    MINI_CHECK(node.params.size() == weights.size());
    for (size_t k = 0; k < weights.size(); ++k) {
      const PortSpec& param = node.params[k];
      require(weights[k].is_constant(), "its weights are known only when the net runs");
      require(
          without_ones(weights[k].shape) == without_ones(param.shape),
          cat("its ", param.name, " has the shape ", weights[k].shape, " and needs ", param.shape));
      entry.weights[k].shape = param.shape;
      entry.parameters.push_back(param.name);
    }
    for (const PortSpec& top : node.tops) entry.tops.push_back(new_blob(top.shape));
    if (weights.empty()) known_[key] = static_cast<int>(entries_.size());
    entries_.push_back(std::move(entry));
  }
  Givens made;
  for (const int top : (known == known_.end() ? entries_.back() : entries_[known->second]).tops)
    made.push_back(whole(top));
  return made;
}

Given NetDraft::add_by_element(const std::string& type, const Given& x,
                               const std::string& options) {
  if (x.is_constant() || x.count() < shapes_[x.blob].count()) return add(type, {x}, options);
  return {x.shape, x.numbers, add(type, {whole(x.blob)}, options).blob};
}

Given NetDraft::add_by_row(const Given& x, const std::function<Given(const Given&)>& layer) {
  const int64_t width = x.dim(-1);
  bool in_rows = !x.is_constant() && x.count() == shapes_[x.blob].count() &&
                 shapes_[x.blob].rank() > 1 && whole(x.blob).dim(-1) == width;
  for (int64_t i = 0, end = x.count(); i < end && in_rows && x.numbers; i += width) {
    in_rows = static_cast<int64_t>(x[i]) % width == 0;
    for (int64_t k = 1; k < width && in_rows; ++k) in_rows = x[i + k] - x[i + k - 1] == 1;
  }
  if (!in_rows) return layer(stored(x));
  const Given y = layer(whole(x.blob));
  const Shape shape = x.shape.with(x.rank() - 1, y.dim(-1));
  if (!x.numbers) return y.reshaped(shape);
  Integers rows;
  for (int64_t i = 0; i < x.count(); i += width) rows.push_back(static_cast<int64_t>(x[i]) / width);
  return y.reshaped({std::ssize(rows), y.dim(-1)}).taken(0, rows).reshaped(shape);
}

// The first size is left open, since it may follow the batch.
Given NetDraft::with_shape(Given blob, const Shape& shape) {
  if (blob.shape == shape) return blob;
  if (const Entry& maker = entries_[makers_[blob.blob]];
      maker.type == "Reshape" && shapes_[maker.bottoms[0]] != blob.shape)
    return with_shape(whole(maker.bottoms[0]), shape);
  if (shape.rank() == 0) return add("Reshape", {blob}, "reshape_param { shape { } }");
  const Shape open = shape.with(0, blob.rank() > 0 && blob.dim(0) == shape[0] ? 0 : -1);
  return add("Reshape", {blob},
             cat("reshape_param { shape { dim: ", bracketed(open.dims()), " } }"));
}

Given NetDraft::part_of(const Given& blob, int axis, int64_t first, int64_t size) {
  const auto [known, fresh] =
      known_.try_emplace(cat("part ", bracketed({blob.blob, axis, first, size})), entries_.size());
  if (fresh) {
    const int top = new_blob(blob.shape.with(axis, size));
    entries_.push_back({.type = "Slice",
                        .scope = scope,
                        .bottoms = {blob.blob},
                        .tops = {top},
                        .part = std::array<int64_t, 2>{axis, first}});
  }
  return whole(entries_[known->second].tops[0]);
}

// One that is the same for each sample follows the batch.
Given NetDraft::parameter(const Given& constant) {
  const bool has_batch = !shapes_.empty() && shapes_[0].rank() > 0 && shapes_[0][0] == batch;
  const bool repeats = has_batch && constant.rank() > 1 && constant.dim(0) == batch &&
                       constant.shrunk(constant.rank()).dim(0) == 1;
  const Given own = repeats ? constant.sliced(0, 0, 1).reshaped(constant.shape.slice(1)) : constant;
  return add("Parameter", repeats ? Givens{whole(0)} : Givens{},
             own.rank() > 0
                 ? cat("parameter_param { shape { dim: ", bracketed(own.shape.dims()), " } }")
                 : "",
             {own});
}

Given NetDraft::stored(const Given& x) {
  require(x.count() > 0, "one of its tensors is empty");
  Given made = x.is_constant() ? parameter(x) : whole(x.blob);
  if (!x.is_constant() && x.numbers) {
    const std::optional<Route> route = Route::to(x, made.shape);
    require(route.has_value(), "it picks elements in an order that no layer follows");
    made = with_shape(made, route->whole);                        // NOLINT(*-optional-access)
    const auto& [split, firsts, sizes, order, repeats] = *route;  // NOLINT(*-optional-access)
    Integers moving;
    for (int a = 0; a < split.rank(); ++a) {
      if (sizes[a] < split[a]) made = part_of(made, a, firsts[a], sizes[a]);
      if (sizes[order[a]] > 1) moving.push_back(order[a]);
    }
    if (!std::ranges::is_sorted(moving))
      made = add("Permute", {made}, cat("permute_param { order: ", bracketed(order), " }"));
    for (const auto& [run, times] : repeats)
      made = add("Tile", {with_shape(made, {made.count() / run, run})},
                 cat("tile_param { tiles: ", times, " }"));
  }
  made = with_shape(made, x.shape);
  made.integral = x.integral;
  return made;
}

bool NetDraft::is_reachable(const Given& x) const {
  return x.is_constant() || x.count() == 0 || Route::to(x, shapes_[x.blob]).has_value();
}

Given NetDraft::moved(const Given& x, const std::function<Given(const Given&)>& move) {
  Given made = move(x);
  return is_reachable(made) ? made : move(stored(x));
}

Given NetDraft::taken(const Given& x, int axis, const Integers& indices) {
  Given made = moved(x, [&](const Given& from) { return from.taken(axis, indices); });
  if (is_reachable(made)) return made;
  Integers order = axes_from(0, x.rank());
  std::swap(order[0], order[axis]);
  const Given rows = Given::constant({std::ssize(indices)}, {indices.begin(), indices.end()}, true);
  made = add("BatchReindex", {stored(x).transposed(order), rows}).transposed(order);
  made.integral = x.integral;
  return made;
}

}  // namespace mini
