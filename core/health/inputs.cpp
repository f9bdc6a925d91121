// The values that the nets are given.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/base/warnings.h"
#include "core/data/image_source.h"
#include "core/health/data_checks.h"

namespace mini::health {
namespace {

constexpr int64_t kRecords = 64;
constexpr int64_t kLeastRecords = 8;

struct Values {
  int64_t records = 0;
  double mean = 0;
  double deviation = 0;
  float widest_gap = 0;  // between an element and the same one of the record before
};

Values values_of(const Column& column, const Budget& budget) {
  Values found;
  double count = 0;
  double squares = 0;
  Array before;
  found.records = budget.walk(column.source(), kRecords, [&](int64_t position) {
    Array row = column.at(position);
    if (count > 0 && row.shape != before.shape) found.widest_gap = INFINITY;
    for (size_t i = 0; i < row.values.size(); ++i) {
      const float x = row.values[i];
      found.mean += x;
      squares += double{x} * x;
      if (i < before.values.size())
        found.widest_gap = std::max(found.widest_gap, std::abs(x - before.values[i]));
    }
    count += static_cast<double>(row.values.size());
    before = std::move(row);
    return true;
  });
  found.mean /= count;
  found.deviation = std::sqrt(std::max(squares / count - found.mean * found.mean, 0.0));
  return found;
}

const Transform* transform_of(const Column& column) {
  const auto* images = dynamic_cast<const ImageSource*>(&column.source());
  return images != nullptr ? &images->transform() : nullptr;
}

std::string options_of(const Column& column) {
  const Transform* transform = transform_of(column);
  if (transform == nullptr) return "no transform";
  return cat("scale: ", transform->scale, " and ",
             !transform->mean_file.empty() ? "mean_file: " + transform->mean_file
             : transform->has_mean()
                 ? fmt::format("mean_value: {}", fmt::join(transform->mean_values, ", "))
                 : "no mean_value or mean_file",
             transform->deviations.empty()
                 ? ""
                 : fmt::format(", with std_value: {}", fmt::join(transform->deviations, ", ")));
}

std::optional<Report> check_range(const Column& column, const Values& values) {
  const Transform* transform = transform_of(column);
  Report report{.code = Code::input_range, .source = column.source().name()};
  if (values.widest_gap == 0) {
    report.message =
        cat("all ", values.records, " records that were sampled give the same ", column.blob());
    report.help =
        "look at them with mini_data inspect: floats from 0 to 1 become zeros if they are stored "
        "as bytes";
    report.because = fmt::format("their values have the mean {:.3g} and the deviation {:.3g}",
                                 values.mean, values.deviation);
  } else if (transform != nullptr && std::abs(transform->scale) < 0.1F &&
             values.widest_gap <= 1.0F / 100) {
    report.message =
        fmt::format("the inputs differ by {:.3g} at most, which is too little to learn from",
                    values.widest_gap);
    report.help =
        "remove the scale if the records hold values from 0 to 1; else look at them with mini_data "
        "inspect";
    report.because = "the layer has " + options_of(column);
  } else {
    return std::nullopt;
  }
  return blamed(report, *column.data);
}

// Two honest sets may differ somewhat, so it takes less to be sure where the options differ too.
std::optional<Report> compare(const Column& train, const Values& a, const Column& test,
                              const Values& b) {
  const bool options_differ = options_of(train) != options_of(test);
  const double larger = std::max(a.deviation, b.deviation);
  const double smaller = std::min(a.deviation, b.deviation);
  if (std::abs(a.mean - b.mean) <= (options_differ ? 0.3 : 3) * larger &&
      larger <= (options_differ ? 1.5 : 8) * smaller)
    return std::nullopt;
  if (!(smaller > 0)) return std::nullopt;
  return blamed(
      {.code = Code::test_mismatch,
       .message = fmt::format("the test's {} has the mean {:.3g} and the deviation {:.3g}, and "
                              "training's has {:.3g} and {:.3g}",
                              test.blob(), b.mean, b.deviation, a.mean, a.deviation),
       .help = options_differ ? "give both layers the same scale and mean"
                              : "prepare both datasets in the same way",
       .because = options_differ ? cat(train.data->spec.name, " has ", options_of(train), '\n',
                                       test.data->spec.name, " has ", options_of(test))
                                 : "",
       .source = test.source().name()},
      *test.data);
}

}  // namespace

void check_inputs(const Job& job, const Budget& budget, std::vector<Report>& warnings) {
  const std::vector<Column> inputs = inputs_of(job.train());
  for (const Column& input : inputs) {
    const Values values = values_of(input, budget);
    if (values.records < kLeastRecords) continue;
    // A further input may be the same each time on purpose, as a grid of coordinates is.
    if (const auto warning = check_range(input, values); warning && &input == inputs.data())
      warnings.push_back(*warning);
    for (size_t net = 1; net < job.nets.size(); ++net) {
      const std::vector<Column> tested = inputs_of(*job.nets[net].net);
      const Column* other = counterpart(tested, input);
      const Values others = other != nullptr ? values_of(*other, budget) : Values{};
      if (others.records < kLeastRecords) continue;
      if (const auto warning = compare(input, values, *other, others)) warnings.push_back(*warning);
    }
  }
}

// The shares of the time add up to less than two seconds.
std::vector<Report> check_data(const Job& job, bool exact) {
  std::vector<Report> warnings;
  const auto wanted = [](std::initializer_list<Code> codes) {
    return !std::ranges::all_of(codes, is_allowed);
  };
  if (wanted({Code::input_range, Code::test_mismatch})) check_inputs(job, {0.4, false}, warnings);
  if (wanted({Code::data_sorted, Code::labels_constant, Code::class_missing}))
    check_labels(job, {0.7, exact}, warnings);
  if (wanted({Code::out_of_step})) check_pairs(job, {0.2, exact}, warnings);
  if (wanted({Code::test_leak})) check_leaks(job, {0.4, exact}, warnings);
  return warnings;
}

}  // namespace mini::health
