#include "core/train/run_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/base/warnings.h"
#include "core/monitor/html.h"
#include "core/train/course.h"
#include "core/train/report_pictures.h"

namespace mini {
namespace {

using health::Vitals;
using Time = std::chrono::steady_clock;

constexpr std::chrono::seconds kLeastPause{10};

std::string command_line() {
  std::vector<std::string> words;
  std::ifstream in("/proc/self/cmdline");
  for (std::string word; std::getline(in, word, '\0');) words.push_back(word);
  return join(words, " ");
}

RunFacts facts_of(Solver& solver) {
  const TrainingSetup& setup = solver.setup();
  const std::string libraries = solver.device_state().device().versions();
  RunFacts facts{.origin = {{"command", command_line()},
                            {"device", solver.device_state().describe()},
                            {"versions", cat("minitrain " MINI_VERSION,
                                             libraries.empty() ? "" : ", ", libraries)},
                            {"solver", setup.prototxt.where().file},
                            {"net", setup.spec.train->prototxt.where().file}},
                 .settings = course_of(setup, solver.device_state())};
  facts.settings["max_iter"] = cat(setup.spec.max_iter);
  if (!setup.overrides.empty())
    facts.origin["set on the command line"] = join(setup.overrides, " ");
  facts.settings["type"] = setup.spec.type;
  if (!setup.inputs.empty()) facts.origin["started from"] = join(setup.inputs);
  for (const Net& net : setup.nets) {
    for (const Node& node : net.nodes) {
      if (node.source)
        facts.origin[cat(name_of(net.phase), " data for ", node.spec.tops[0])] =
            node.source->name();
    }
  }
  return facts;
}

std::string show_warnings(const Error* error) {
  constexpr size_t kMostShown = 50;
  const std::shared_ptr<Warnings> warnings = Warnings::present();
  const std::vector<Report> given = warnings ? warnings->given() : std::vector<Report>();
  std::string out = error != nullptr ? html::element("pre", escaped(error->text()), "error") : "";
  for (size_t i = 0; i < std::min(given.size(), kMostShown); ++i)
    out += html::element("pre", escaped(given[i].text()));
  return out.empty() ? html::element("p", "None.") : out;
}

std::string show_health(const std::vector<health::Reading>& readings) {
  using Measure = std::optional<double> (*)(const Vitals&);
  const Measure measures[] = {[](const Vitals& v) { return std::optional(v.spread); },
                              [](const Vitals& v) { return std::optional(v.saturated); },
                              [](const Vitals& v) { return v.gradient; },
                              [](const Vitals& v) { return v.update_ratio(); }};
  if (readings.empty()) return "";
  std::vector<html::Row> rows;
  for (const auto& [value, latest] : readings.back().layers) {
    html::Row& row =
        rows.emplace_back(html::Row{escaped(latest.name), fmt::format("{:.3g}", latest.mean)});
    for (const Measure measure : measures) {
      std::vector<double> values;
      for (const health::Reading& reading : readings) {
        const auto found = reading.layers.find(value);
        if (found != reading.layers.end() && measure(found->second))
          values.push_back(*measure(found->second));
      }
      row.push_back(
          values.empty() ? "" : fmt::format("{} {:.2g}", html::sparkline(values), values.back()));
    }
  }
  return html::element("p", cat("The figures are those of iteration ", readings.back().iteration,
                                ". The lines show the ", readings.size(),
                                " readings so far, on a logarithmic scale.")) +
         html::table({"layer", "mean", "spread across samples", "share of zeros or saturated",
                      "gradient", "update / weight"},
                     rows);
}

// A layer's digest serves only to compare runs.
std::string show_facts(const RunFacts& facts) {
  std::vector<html::Row> rows;
  for (const auto* part : {&facts.origin, &facts.settings}) {
    for (const auto& [name, value] : *part) {
      if (!name.starts_with("layer ")) rows.push_back({escaped(name), escaped(value)});
    }
  }
  return html::table({}, rows);
}

}  // namespace

RunReport::RunReport(Solver& solver, const Curves* curves)
    : solver_(solver), curves_(curves), facts_(facts_of(solver)), due_(Time::now() + kLeastPause) {
  if (curves != nullptr) facts_.scores = curves->score_names;
}

void RunReport::write_if_due() {
  if (Time::now() >= due_)
    write(cat("Running: iteration ", solver_.iteration(), " of ", solver_.setup().spec.max_iter));
}

// The pause is long enough that writing takes a five-hundredth of the run at most.
void RunReport::write(const std::string& status, const Error* error) {
  if (failed_) return;
  const Time::time_point start = Time::now();
  const std::string& prefix = solver_.setup().spec.snapshot_prefix;
  try {
    make_way(RunFacts::report_file(prefix), html::is_ours);
    write_file(RunFacts::report_file(prefix), html::page(prefix, markup(status, error)));
  } catch (const Error& failure) {
    failed_ = true;
    log_warning({Code::save_failed, "No more reports are written: " + failure.message});
  }
  due_ = Time::now() + std::max<Time::duration>(kLeastPause, 500 * (Time::now() - start));
}

std::string RunReport::markup(const std::string& status, const Error* error) {
  const TrainingSetup& setup = solver_.setup();
  const Examiner& examiner = *solver_.examiner();
  if (!batch_) batch_ = show_batch(setup.nets[0], setup.classes);
  std::string out =
      html::element("p", escaped(status)) + html::section("Warnings", show_warnings(error));
  if (curves_ != nullptr)
    out +=
        html::section("Curves", chart_svg({&curves_->losses, &curves_->scores, &curves_->rates}));
  out += html::section("The layers' health", show_health(examiner.history().readings()));
  out += html::section("The first records, as the net sees them", *batch_);
  if (const Node* judge = examiner.judge()) {
    const health::Answers& answers = examiner.answers();
    const std::string which =
        cat(counted(answers.records, "test record"), " at iteration ", answers.iteration);
    out += html::section("The worst mistakes among " + which,
                         show_mistakes(setup.nets[1], answers, setup.classes));
    out +=
        html::section("The confusion matrix of " + which,
                      show_confusion(answers.confusion, judge->bottoms[0].seen[1], setup.classes));
  }
  return out + html::section("What made this run", show_facts(facts_)) + facts_.markup();
}

}  // namespace mini
