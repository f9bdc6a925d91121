// Holds backward to finite differences of forward.
//
// The objective is the tops' dot product with their random gradients. A real batch has kinks, jumps
// and rounding, so each slope comes with a measure of how far it can be trusted, and only a gap
// that stands at several step sizes counts.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/audit/checks.h"
#include "core/base/text.h"

namespace mini::audit {
namespace {

constexpr float kSmallStep = 0x1p-8F;
constexpr float kLargeStep = 0x1p-4F;
constexpr int kRandomDirections = 3;
constexpr int64_t kSingleElements = 16;
constexpr int64_t kMostForSingles = 1 << 16;  // elements in the layer's largest buffer

// Along one direction, for a step of 1.
struct Slope {
  double claimed = 0;
  double measured = 0;
  double scale = 0;  // what the slope would be if nothing cancelled by chance
  double doubt = 0;

  double gap() const { return claimed - measured; }
};

class Differences {
 public:
  Differences(Bench& bench, const Cell& gradient, double tolerance)
      : bench_(bench),
        meter_(bench.meter),
        input_(*bench.find(gradient.slot->primal())),
        gradient_(gradient),
        tolerance_(tolerance),
        centre_(at({})),
        typical_(std::sqrt(
            meter_.compare(bench.reference(gradient), bench.reference(gradient)).squared_size /
            static_cast<double>(gradient.count()))) {}

  std::optional<Report> check() {
    for (const Nudge& direction : directions()) {
      if (const std::optional<float> step = step_that_refutes(direction))
        return explain(direction, *step);
    }
    return std::nullopt;
  }

 private:
  struct Point {
    Dots objective;
    Dots along_gradient;
    double rounding = 0;  // squared
  };

  std::vector<Nudge> directions() const {
    const Random random = Random{2}.fork(input_.name);
    std::vector<Nudge> all = {{.random = random, .sign = Nudge::Sign::uphill}};
    for (int i = 0; i < kRandomDirections; ++i)
      all.push_back({.random = random.fork(i), .sign = Nudge::Sign::random});
    const int64_t count = input_.count();
    if (bench_.largest_count() > kMostForSingles) return all;
    for (int64_t i = 0; i < std::min(count, kSingleElements); ++i) {
      const int64_t offset = count <= kSingleElements ? i
                             : i < 2                  ? i * (count - 1)
                                                      : random.below(i, count);
      all.push_back({.random = random, .first = offset, .end = offset + 1});
    }
    return all;
  }

  Point at(const Nudge& nudge) {
    Point point;
    Trial trial{.forward_only = true};
    trial.on_input = [&](Cell& cell) {
      if (&cell != &input_) return;
      meter_.nudge(bench_.live(cell), {bench_.original(cell), bench_.reference(gradient_)}, nudge);
      point.along_gradient = meter_.dots(bench_.reference(gradient_), bench_.live(cell));
    };
    trial.on_result = [&](Cell& cell) {
      const Cell* weights = cell.is(Role::top) ? bench_.find(cell.slot->diff()) : nullptr;
      if (weights == nullptr) return;
      // An output may be a long sum, and may have come by way of a value near 1, as in log(1 + x).
      const double terms =
          static_cast<double>(bench_.largest_count()) / static_cast<double>(cell.count());
      const double relative = is_narrow(cell.format.type) ? 0x1p-16 : 0x1p-46 * (1 + terms / 16);
      const Dots dots = meter_.dots(bench_.original(*weights), bench_.live(cell));
      for (int64_t k = 0; k < kDotBuckets; ++k) {
        point.objective[k] = point.objective[k] + dots[k];
        point.rounding += relative * dots[k].squares + 0x1p-46 * dots[k].a_squares;
      }
    };
    bench_.run(trial);
    return point;
  }

  // A kink or a jump between the two ends moves their middle off the centre by as much as it
  // falsifies the slope.
  Slope slope(Nudge direction, float step) {
    direction.step = step;
    const Point up = at(direction);
    direction.step = -step;
    const Point down = at(direction);
    Slope s;
    double bends = 0;
    for (int64_t k = 0; k < kDotBuckets; ++k) {
      const double claimed = (up.along_gradient[k].sum - down.along_gradient[k].sum) / 2 / step;
      const double bend =
          up.objective[k].sum + down.objective[k].sum - 2 * centre_.objective[k].sum;
      s.claimed += claimed;
      s.measured += (up.objective[k].sum - down.objective[k].sum) / 2 / step;
      s.scale += claimed * claimed;
      bends += bend * bend;
    }
    s.scale = std::max({std::sqrt(s.scale), std::abs(s.claimed), std::abs(s.measured)});
    if (direction.end == direction.first + 1)
      s.scale = std::max(s.scale, typical_ * std::abs(value(input_, direction.first)));
    s.doubt = (2 * std::sqrt(bends) + 4 * std::sqrt(centre_.rounding)) / step;
    return s;
  }

  double value(const Cell& cell, int64_t offset) const {
    return meter_.read(cell.original ? bench_.original(cell) : bench_.reference(cell), offset);
  }

  bool refutes(const Slope& s) const { return std::abs(s.gap()) > tolerance_ * s.scale + s.doubt; }

  std::optional<float> step_that_refutes(const Nudge& direction) {
    for (const float step : {kSmallStep, kLargeStep}) {
      const Slope first = slope(direction, step);
      const auto confirms = [&](float share) {
        const Slope other = slope(direction, share * step);
        return refutes(other) && std::abs(other.gap() - first.gap()) < std::abs(first.gap()) / 4;
      };
      if (refutes(first) && confirms(0.6F) && confirms(1.4F)) return step;
      if (!refutes(first) && first.doubt < tolerance_ * first.scale) break;
    }
    return std::nullopt;
  }

  // Follows the half with the larger gap, down to one element.
  Nudge worst_element(Nudge direction, float step) {
    direction.end = std::min(direction.end, input_.count());
    while (direction.end - direction.first > 1) {
      Nudge low = direction;
      Nudge high = direction;
      low.end = high.first = (direction.first + direction.end) / 2;
      direction =
          std::abs(slope(low, step).gap()) >= std::abs(slope(high, step).gap()) ? low : high;
    }
    direction.sign = Nudge::Sign::as_step;
    return direction;
  }

  std::string usual_cause(const Slope& s) const {
    const double ratio = s.claimed / s.measured;
    if (std::abs(s.measured) <= s.doubt) return "forward does not change with this input";
    if (s.claimed == 0) return "backward leaves this term out";
    if (std::abs(ratio + 1) < 0.02) return "the sign is reversed";
    return cat("backward is ", static_cast<float>(std::round(ratio * 1000) / 1000),
               " times the slope here: look for a missing factor or term",
               bench_.subject().node().is_loss ? ", such as top_diff(0) or the batch size" : "");
  }

  Report explain(const Nudge& direction, float step) {
    const Nudge single = worst_element(direction, step);
    const std::optional<float> single_step = step_that_refutes(single);
    const Slope s = single_step ? slope(single, *single_step) : slope(direction, step);
    Report report{.code = Code::wrong_gradient,
                  .help = usual_cause(s) +
                          "\nif backward is meant as an estimate, declare "
                          "estimates_gradient() in setup()"};
    if (!single_step) {
      report.message = cat("along one direction ", gradient_.name, " gives the slope ", s.claimed,
                           ", and finite differences give ", s.measured);
      return bench_.blamed(report, gradient_.first, &gradient_);
    }
    const double x = value(input_, single.first);
    const double length = x * single.share(single.first);
    report.value = value(gradient_, single.first);
    report.message =
        fmt::format("{} is {:.4g}, and finite differences give {:.4g}",
                    gradient_.element(single.first), *report.value, s.measured / length);
    report.because = fmt::format("{} was {:.4g}, and the tops' gradients were random",
                                 input_.element(single.first), x);
    return bench_.blamed(report, gradient_.first, &gradient_, single.first);
  }

  Bench& bench_;
  Meter& meter_;
  const Cell& input_;
  const Cell& gradient_;
  double tolerance_;
  Point centre_;
  double typical_;  // of the gradient's elements
};

}  // namespace

std::optional<Report> check_gradients(Bench& bench, double tolerance) {
  if (bench.subject().node().estimates_gradient) return std::nullopt;
  for (size_t i = 0; i < bench.cells().size(); ++i) {
    const Cell& cell = bench.cells()[i];
    if (!cell.result || (!cell.is(Role::bottom_diff) && !cell.is(Role::param_diff))) continue;
    if (auto warning = Differences(bench, cell, tolerance).check()) {
      confirm_reference(bench);
      return warning;
    }
  }
  return std::nullopt;
}

}  // namespace mini::audit
