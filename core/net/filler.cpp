#include "core/net/filler.h"

#include <numeric>

#include "core/base/limits.h"
#include "core/base/text.h"

namespace mini {
namespace {

// As in Caffe, the fans come from the first two axes whatever those mean.
float fan(const Options& options, const Shape& shape) {
  const auto per = [&](int axis) {
    return static_cast<float>(shape.count()) /
           static_cast<float>(axis < shape.rank() ? shape[axis] : 1);
  };
  const std::string norm = options.text("variance_norm");
  return norm == "FAN_IN" ? per(0) : norm == "FAN_OUT" ? per(1) : (per(0) + per(1)) / 2;
}

Filler uniform(const Options& options) {
  const float low = options.real("min");
  const float high = options.real("max");
  if (low > high) {
    options.refuse("min", cat("the filler's min, ", low, ", is above its max, ", high),
                   "swap them");
  }
  return {.kind = Filler::Kind::uniform, .base = low, .spread = high - low};
}

Filler gaussian(const Options& options, const Shape& shape) {
  Filler filler{
      .kind = Filler::Kind::gaussian, .base = options.real("mean"), .spread = options.real("std")};
  if (filler.spread < 0) options.refuse("std", cat("std is ", filler.spread), "make it positive");
  if (const int64_t sparse = options.integer("sparse"); sparse >= 0) {
    filler.density =
        static_cast<float>(sparse) / static_cast<float>(shape.rank() > 0 ? shape[0] : 1);
  }
  return filler;
}

}  // namespace

Filler Filler::from(const Options& options, const Shape& shape) {
  const std::string type = options.text("type");
  if (type == "constant")
    return {.base = options.real("value"), .unset = !options.has("type") && !options.has("value")};
  if (type == "uniform") return uniform(options);
  if (type == "integers") {
    const Filler range = uniform(options);
    if (!(range.spread < kLargestLabel))
      options.refuse("max", "the filler's integers are too many", "give fewer than 2^24");
    return {.kind = Kind::integers,
            .base = std::ceil(range.base),
            .spread = std::floor(range.spread) + 1};
  }
  if (type == "gaussian") return gaussian(options, shape);
  if (type == "msra") return {.kind = Kind::gaussian, .spread = std::sqrt(2 / fan(options, shape))};
  if (type == "xavier") {
    const float bound = std::sqrt(3 / fan(options, shape));
    return {.kind = Kind::uniform, .base = -bound, .spread = 2 * bound};
  }
  if (type == "positive_unitball") return {.kind = Kind::positive_unitball, .span = shape.count(1)};
  if (type == "bilinear") {
    if (shape.rank() != 4 || shape[2] != shape[3]) {
      options.refuse("type",
                     cat("the bilinear filler needs square kernels, and this blob is ", shape),
                     "use another filler");
    }
    return {.kind = Kind::bilinear, .span = shape[3]};
  }
  const std::vector<std::string> known = {"constant", "uniform",           "gaussian", "xavier",
                                          "msra",     "positive_unitball", "bilinear", "integers"};
  options.refuse("type", cat("there is no filler \"", type, '"'),
                 suggest(type, known, "use one of " + join(known)));
}

std::vector<float> Filler::values(Random random, int64_t count) const {
  std::vector<float> all(count);
#pragma omp parallel for if (count > 100000)
  for (int64_t i = 0; i < count; ++i) all[i] = (*this)(random, i);
  if (kind != Kind::positive_unitball) return all;
  for (auto row = all.begin(); row != all.end(); row += span) {
    const auto sum = static_cast<float>(std::accumulate(row, row + span, 0.0));
    for (int64_t i = 0; i < span; ++i) row[i] /= sum;
  }
  return all;
}

}  // namespace mini
