// Which labels occur, and in what order.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/text.h"
#include "core/data/token_source.h"
#include "core/health/data_checks.h"

namespace mini::health {
namespace {

constexpr int64_t kRecords = 2048;
constexpr int64_t kMaskRecords = 64;

struct Census {
  int64_t records = 0;
  std::map<float, int64_t> holders;  // records that have each counted label
  bool has_ignored = false;
  bool complete = false;

  std::string extent(const Source& source) const {
    return complete
               ? cat("all ", counted(records, "record"), " of ", source.name())
               : cat(records, " records, sampled from the ", source.size(), " of ", source.name());
  }
};

bool is_single(const Column& column) { return column.data->tops[column.top].shape.count(1) == 1; }

// Goes on past the usual sample for as long as something is `in_doubt`.
Census census_of(const Column& column, const Budget& budget,
                 const std::function<bool(const Census&)>& in_doubt) {
  Census census;
  const int64_t usual = is_single(column) ? kRecords : kMaskRecords;
  budget.walk(column.source(), INT64_MAX, [&](int64_t position) {
    std::set<float> labels;
    float last = NAN;
    for (const float label : column.at(position).values) {
      if (std::exchange(last, label) == label || is_nan(label)) continue;
      census.has_ignored |= column.ignores(label);
      if (!column.ignores(label) && (column.holds_classes() || labels.size() < 2))
        labels.insert(label);
    }
    for (const float label : labels) ++census.holders[label];
    ++census.records;
    if (!column.holds_classes() && census.holders.size() > 1) return false;
    return census.records < usual || budget.is_exact() || in_doubt(census);
  });
  census.complete = census.records == column.source().size();
  return census;
}

std::optional<Report> check_constant(const Column& column, const Census& census) {
  if (census.holders.size() > 1 || census.records < 2 ||
      (!census.complete && census.records < (is_single(column) ? kRecords : kMaskRecords)))
    return std::nullopt;
  const std::string ignored = census.has_ignored ? cat(column.contract->ignore_option, " is ",
                                                       column.contract->domain.ignored)
                                                 : "";
  return blamed(
      {.code = Code::labels_constant,
       .message = census.holders.empty()
                      ? "the loss counts none of its labels"
                      : cat("every label that the loss counts is ", census.holders.begin()->first),
       .help = census.has_ignored ? "if that value marks a class, remove ignore_label and number "
                                    "the classes from 0, as mini_data pairs does"
                                  : "count the labels with mini_data inspect: a mask must be "
                                    "neither scaled nor rounded",
       .because = cat("that holds for ", census.extent(column.source()),
                      census.has_ignored ? ", and " : "", ignored)},
      *column.judge);
}

// Compares records that are near enough to share a batch. A distance that varies keeps a cycle of
// labels from passing for a run.
std::optional<Report> check_order(const Job& job, const Column& column, const Census& census,
                                  const Budget& budget) {
  const int64_t batch = column.data->batch_size * job.rule.iter_size * job.ranks;
  const int64_t reach = std::max<int64_t>(batch, 8);
  const Source& source = column.source();
  if (source.size() < 3 * reach || census.holders.size() < 2) return std::nullopt;
  double by_chance = 1;  // that two labels differ
  for (const auto& entry : census.holders)
    by_chance -=
        std::pow(static_cast<double>(entry.second) / static_cast<double>(census.records), 2);
  int64_t unlike = 0;
  const int64_t pairs = budget.walk(source, kRecords / 2, [&](int64_t position) {
    const int64_t other = (position + 1 + Random{}.below(position, reach)) % source.size();
    unlike += column.at(position).values != column.at(other).values ? 1 : 0;
    return true;
  });
  const double expected = by_chance * static_cast<double>(pairs);
  if (expected < 20 || static_cast<double>(unlike) > 0.4 * expected) return std::nullopt;
  return blamed({.code = Code::data_sorted,
                 .message = "the records come in long runs of one class",
                 .help = cat("set shuffle: true in ", column.data->spec.traits().dataset_block,
                             source.is_shuffled() ? ", and mix the classes among the files" : ""),
                 .because = fmt::format("of {} pairs at most {} apart, {} differ in their label, "
                                        "where a shuffle would give {:.0f}",
                                        pairs, reach, unlike, expected),
                 .source = source.name()},
                *column.data);
}

std::vector<float> absent_from(const Census& train, const Census& test) {
  std::vector<float> labels;
  for (const auto& entry : test.holders) {
    if (!train.holders.contains(entry.first)) labels.push_back(entry.first);
  }
  return labels;
}

// In a sample, a class counts as missing only if its share of the test would have given 50 records.
std::optional<Report> check_classes(const Column& train, Census seen, const Column& test,
                                    const Budget& budget) {
  const Census tested = census_of(test, budget, [](const Census&) { return false; });
  if (absent_from(seen, tested).empty()) return std::nullopt;
  if (!seen.complete) {
    Census more = census_of(train, budget, [&](const Census& so_far) {
      return so_far.records % 256 != 0 || !absent_from(so_far, tested).empty();
    });
    if (more.records > seen.records) seen = std::move(more);
  }
  std::vector<std::string> missing;
  for (const float label : absent_from(seen, tested)) {
    if (train.contract->domain.holds(label) &&
        (seen.complete || tested.holders.at(label) * seen.records >= 50 * tested.records))
      missing.push_back(cat(label));
  }
  if (missing.empty()) return std::nullopt;
  return blamed(
      {.code = Code::class_missing,
       .message = cat("the test set has ", missing.size() > 1 ? "the classes " : "the class ",
                      abridged(missing), ", which training never sees"),
       .help = "split each class between the two sets, as mini_data --val does, and number the "
               "classes alike",
       .because = cat("there is none in ", seen.extent(train.source())),
       .source = test.source().name()},
      *test.data);
}

}  // namespace

void check_labels(const Job& job, const Budget& budget, std::vector<Report>& warnings) {
  const auto add = [&](const std::optional<Report>& warning) {
    if (warning) warnings.push_back(*warning);
  };
  const bool recurrent = std::ranges::any_of(job.train().nodes, [](const Node& node) {
    return !node.bottoms.empty() && node.bottoms[0].time_first;
  });
  for (const Column& column : targets_of(job.train())) {
    if (!column.judge->is_loss ||
        (!budget.is_exact() && column.source().within_reach() < column.source().size()))
      continue;
    const Census census =
        census_of(column, budget, [](const Census& so_far) { return so_far.holders.size() < 2; });
    // Several losses may each have a dataset of one class.
    if (std::ranges::count_if(targets_of(job.train()),
                              [&](const Column& c) { return c.data != column.data; }) == 0)
      add(check_constant(column, census));
    // Any text has rare tokens that another lacks.
    if (!column.holds_classes() || dynamic_cast<const TokenSource*>(&column.source()) != nullptr)
      continue;
    if (is_single(column) && !recurrent) add(check_order(job, column, census, budget));
    for (size_t net = 1; net < job.nets.size(); ++net) {
      const std::vector<Column> tested = targets_of(*job.nets[net].net);
      const Column* other = counterpart(tested, column);
      if (other != nullptr && other->holds_classes())
        add(check_classes(column, census, *other, budget));
    }
  }
}

}  // namespace mini::health
