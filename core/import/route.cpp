#include "core/import/route.h"

#include <algorithm>
#include <set>

namespace mini {
namespace {

struct Span {
  int64_t size, stride;
};

// The fewest loops that give the view's positions, with the innermost first.
std::optional<std::vector<Span>> spans_of(const Given& view) {
  std::vector<Span> spans;
  const int64_t count = view.count();
  for (int64_t done = 1; done < count; done *= spans.back().size) {
    const double stride = view[done] - view[0];
    const auto goes_on = [&](int64_t k) {
      for (int64_t i = k * done; i < (k + 1) * done; ++i) {
        if (view[i] - view[i - done] != stride) return false;
      }
      return true;
    };
    int64_t size = 1;
    while (size < count / done && goes_on(size)) ++size;
    if (size == 1 || stride < 0 || count / done % size != 0) return std::nullopt;
    spans.push_back({size, static_cast<int64_t>(stride)});
  }
  return spans;
}

// With an axis that ends at each of the strides.
std::optional<Shape> split_for(const Shape& blob, const std::vector<Span>& spans) {
  std::set<int64_t, std::greater<>> cuts;
  for (const Span& span : spans) cuts.insert(span.stride);
  Integers dims;
  for (int a = 0; a < blob.rank(); ++a) {
    const int64_t own = blob.count(a + 1);
    int64_t above = blob.count(a);
    for (const int64_t cut : cuts) {
      if (cut <= own || cut >= above) continue;
      if (above % cut != 0 || cut % own != 0) return std::nullopt;
      dims.push_back(std::exchange(above, cut) / cut);
    }
    dims.push_back(above / own);
  }
  return Shape(dims);
}

std::optional<Route> route_through(const Shape& blob, const std::vector<Span>& spans,
                                   int64_t first) {
  const std::optional<Shape> whole = split_for(blob, spans);
  if (!whole) return std::nullopt;
  const Integers strides = strides_of(*whole);
  Route route{*whole, {}, Integers(whole->rank(), 1)};
  for (int a = 0; a < whole->rank(); ++a) route.firsts.push_back(first / strides[a] % (*whole)[a]);

  int64_t run = 1;
  for (const Span& span : spans) {
    if (span.stride == 0) route.repeats.emplace_back(run, span.size);
    run *= span.size;
    auto a = static_cast<int>(std::ranges::find(strides, span.stride) - strides.begin());
    for (int64_t left = span.size; span.stride > 0 && left > 1; --a) {
      if (a < 0 || a == whole->rank() || std::ranges::count(route.order, a) > 0)
        return std::nullopt;
      const int64_t size = route.sizes[a] = std::min(left, (*whole)[a]);
      if (left % size != 0 || route.firsts[a] + size > (*whole)[a]) return std::nullopt;
      left /= size;
      route.order.insert(route.order.begin(), a);
    }
  }
  // An axis that has one element left stays behind its neighbour.
  for (int a = 0; a < whole->rank(); ++a) {
    if (std::ranges::count(route.order, a) == 0)
      route.order.insert(a == 0 ? route.order.begin() : std::ranges::find(route.order, a - 1) + 1,
                         a);
  }
  return route;
}

}  // namespace

std::optional<Route> Route::to(const Given& view, const Shape& blob) {
  if (!view.numbers)
    return Route{blob, Integers(blob.rank()), blob.dims(), axes_from(0, blob.rank())};
  const std::optional<std::vector<Span>> spans = view.count() > 0 ? spans_of(view) : std::nullopt;
  if (!spans) return std::nullopt;
  const auto first = static_cast<int64_t>(view[0]);
  const std::optional<Route> route = route_through(blob, *spans, first);
  return route ? route : route_through({blob.count()}, *spans, first);
}

}  // namespace mini
