#include "tools/common/experiments.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/monitor/chart.h"
#include "core/monitor/html.h"
#include "core/train/solver.h"

namespace mini {
namespace {

constexpr int64_t kMostOverfitting = 1000;  // iterations
constexpr double kLearnt = 0.05;            // of the first loss

constexpr int64_t kSweep = 400;  // iterations
constexpr double kDecadesEachWay = 4;
constexpr int64_t kWindow = 10;

void require_data(const Solver& solver) {
  require_no_inputs(solver.setup().nets[0],
                    "this experiment reads its data from a Data, ImageData or HDF5Data layer");
}

// The iteration's loss, or nothing if the run has diverged.
std::optional<float> step(Solver& solver) {
  try {
    solver.step();
    solver.drain();
  } catch (const Error& error) {
    const bool in_data = std::ranges::any_of(solver.setup().nets[0].nodes, [&](const Node& node) {
      return node.source && node.spec.name == error.layer;
    });
    if (error.code != Code::non_finite || error.iteration == 0 || in_data) throw;
    return std::nullopt;
  }
  return solver.smoothed_loss();
}

// From the means over windows, until the loss has blown up.
std::vector<Curve::Point> sweep(Solver& solver) {
  std::vector<Curve::Point> points;
  double lowest = INFINITY;
  while (solver.iteration() < kSweep) {
    std::optional<float> loss;
    for (int64_t i = 0; i < kWindow && (i == 0 || loss); ++i) loss = step(solver);
    if (!loss ||
        (!points.empty() && *loss > points[0].y + 2 * std::abs(points[0].y) && *loss > lowest))
      break;
    lowest = std::min<double>(lowest, *loss);
    points.push_back({std::log10(solver.clock().last_rate), *loss});
  }
  return points;
}

}  // namespace

bool overfit_one_batch(TrainingRequest request) {
  request.with_tests = request.trains = false;
  request.one_batch = true;
  request.adjust = [](SolverSpec& spec) {
    spec.max_iter = kMostOverfitting;
    spec.rule.schedule = {.base = spec.rule.schedule.base};
    spec.rule.stepvalues.clear();
    spec.rule.optimizer.weight_decay = 0;
    spec.rule.iter_size = spec.rule.average_loss = 1;
  };
  Solver solver(request);
  require_data(solver);
  const float first = *step(solver);
  std::optional<float> loss = first;
  const auto has_learnt = [&] {
    return loss && first != 0 && *loss < first - (1 - kLearnt) * std::abs(first);
  };
  while (loss && !has_learnt() && solver.iteration() < kMostOverfitting) loss = step(solver);
  const std::string course =
      fmt::format("its loss went from {:.4g} to {} in {}", first,
                  loss ? fmt::format("{:.4g}", *loss) : "a value that is not finite",
                  counted(solver.iteration(), "iteration"));
  if (has_learnt()) {
    fmt::print("The net can learn one batch: {}\n", course);
    return true;
  }
  fmt::print("The net did not learn one batch: {}\n", course);
  const health::History& history = solver.examiner()->history();
  if (!history.readings().empty()) fmt::print("{}\n", history.where_the_signal_stops());
  return false;
}

// An easy loss stays at its lowest long after the rate has become too high to start with, so what
// counts is the rate that first brought it near there.
bool find_rate(TrainingRequest request) {
  request.with_tests = request.trains = request.examines = false;
  request.adjust = [](SolverSpec& spec) {
    const double centre = spec.rule.schedule.base > 0 ? spec.rule.schedule.base : 0.01;
    spec.max_iter = kSweep;
    spec.rule.schedule = {.policy = RateSchedule::Policy::exp,
                          .base = static_cast<float>(centre * std::pow(10, -kDecadesEachWay)),
                          .gamma = static_cast<float>(std::pow(10, 2 * kDecadesEachWay / kSweep))};
    spec.rule.stepvalues.clear();
    spec.rule.average_loss = kWindow;
  };
  Solver solver(request);
  require_data(solver);
  const std::vector<Curve::Point> points = sweep(solver);
  Panel panel{.title = "Loss", .x_title = "the learning rate, as a power of ten"};
  fmt::print("{:>10}  loss\n", "rate");
  for (const Curve::Point& point : points) {
    panel.curves["train"].add(point);
    fmt::print("{:10.2g}  {:.4g}\n", std::pow(10, point.x), point.y);
  }
  // The first windows, at rates that change nothing, show how much the loss varies by itself.
  const auto lowest = std::ranges::min_element(points, {}, &Curve::Point::y);
  const auto level = std::ranges::min_element(
      points.begin(), points.begin() + std::min<int64_t>(std::ssize(points), 5), {},
      &Curve::Point::y);
  const bool fell = !points.empty() && lowest->y < level->y - 0.05 * std::abs(level->y);
  std::string verdict = "The loss fell at none of these rates: try mini_check --overfit";
  if (fell) {
    const auto down = std::ranges::find_if(points, [&](const Curve::Point& p) {
      return p.y <= lowest->y + (level->y - lowest->y) / 10;
    });
    verdict = fmt::format(
        "The loss had made nine tenths of its fall at a rate of {:.2g}. Suggested base_lr: {:.1g}",
        std::pow(10, down->x), std::pow(10, down->x) / 3);
  }
  const std::string path = solver.setup().spec.snapshot_prefix + "_rate.html";
  make_way(path, html::is_ours);
  write_file(path, html::page("A sweep of the learning rate",
                              html::element("p", verdict) + chart_svg({&panel})));
  fmt::print("{}\nThe chart is in {}\n", verdict, path);
  return fell;
}

}  // namespace mini
