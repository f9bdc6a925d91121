#include "tools/common/compare_runs.h"

#include <set>

#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/monitor/html.h"
#include "core/monitor/metrics.h"
#include "core/monitor/run_facts.h"

namespace mini {
namespace {

std::vector<html::Row> differences(const std::vector<RunFacts>& runs,
                                   std::map<std::string, std::string> RunFacts::*part) {
  std::set<std::string> names;
  for (const RunFacts& run : runs) {
    for (const auto& entry : run.*part) names.insert(entry.first);
  }
  std::vector<html::Row> rows;
  for (const std::string& name : names) {
    html::Row row = {escaped(name)};
    std::map<std::string, size_t> variants;
    for (const RunFacts& run : runs) {
      const std::string value = (run.*part).contains(name) ? (run.*part).at(name) : "none";
      const size_t variant = variants.emplace(value, variants.size() + 1).first->second;
      row.push_back(name.starts_with("layer ") && value != "none" ? cat("variant ", variant)
                                                                  : escaped(value));
    }
    if (variants.size() > 1) rows.push_back(row);
  }
  return rows;
}

}  // namespace

std::string compare_runs(const Words& prefixes) {
  std::vector<RunFacts> runs;
  html::Row titles = {""};
  std::vector<std::string> key;
  Curves curves;
  for (const std::string& prefix : prefixes) {
    curves.score_names = runs.emplace_back(RunFacts::read(prefix)).scores;
    curves.label = cat(runs.size(), ": ");
    note_input(Metrics::files(prefix)[0]);
    curves.plot_table(Metrics::files(prefix)[0]);
    key.push_back(titles.emplace_back(escaped(curves.label + prefix)));
  }
  std::vector<html::Row> rows = differences(runs, &RunFacts::settings);
  for (const html::Row& row : differences(runs, &RunFacts::origin)) rows.push_back(row);
  return html::page(
      counted(std::ssize(runs), "run"),
      html::element("p", join(key, "<br>")) +
          html::section("How they differ",
                        rows.empty() ? "In nothing." : html::table(titles, rows)) +
          html::section("Curves", chart_svg({&curves.losses, &curves.scores, &curves.rates})));
}

}  // namespace mini
