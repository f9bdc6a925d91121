#include <unistd.h>

#include <filesystem>
#include <iomanip>
#include <iostream>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/train/solver.h"
#include "tools/common/compare_runs.h"
#include "tools/common/net_flags.h"
#include "tools/common/timing.h"
#include "tools/common/trace_diff.h"

namespace mini {
namespace {

// Trains for a few iterations, with no tests and no snapshots, and keeps the trace while it lives.
class TracedRun {
 public:
  TracedRun(const std::string& side, const std::string& solver_file, const std::string& flag_text,
            int64_t iterations)
      : path(std::filesystem::temp_directory_path() /
             cat("minitrain-", getpid(), '-', side, ".trace")) {
    CommandLine line("--" + side, "", "");
    Words weights;
    std::string snapshot;
    NetFlags flags;
    line.comma_list("--weights", weights, "", "");
    line.text("--snapshot", snapshot, "", "");
    flags.add_to(line, "");
    Words words;
    std::istringstream in(flag_text);
    for (std::string word; in >> std::quoted(word);) words.push_back(word);
    line.parse(words);

    TrainingRequest request = flags.setup(solver_file, weights, snapshot);
    request.with_tests = request.trains = request.examines = false;
    request.default_seed = 0;
    Trace trace(path, iterations);
    try {
      Solver solver(request, &trace);
      fill_inputs(solver.train());
      for (int64_t i = 0; i < iterations; ++i) solver.step();
      solver.drain();
    } catch (Error& error) {
      error.state = cat("this stopped the run with --", side, " \"", flag_text, '"');
      unlink(path.c_str());
      throw;
    }
  }
  TracedRun(const TracedRun&) = delete;
  TracedRun& operator=(const TracedRun&) = delete;
  ~TracedRun() { unlink(path.c_str()); }

  const std::string path;
};

int diff(const Words& words) {
  CommandLine line(
      "mini_diff",
      "Finds the first iteration, layer and blob where two runs differ. Exits with 1 if they do.",
      "  mini_diff release.trace debug.trace\n"
      "  mini_diff --solver solver.prototxt --a '--device cpu' --b '--device gpu --precision "
      "fp32'\n");
  Words traces;
  std::string solver_file;
  std::string flags_a;
  std::string flags_b;
  Words plugins;
  Words prefixes;
  std::string page;
  std::optional<int64_t> iterations;
  std::optional<double> tolerance;
  line.texts("traces", traces, "FILE", "Two files written with --trace");
  line.text("--solver", solver_file, "FILE",
            "Or make both runs now, from this solver and with one seed");
  line.text("--a", flags_a, "FLAGS", "mini_train's flags for one run");
  line.text("--b", flags_b, "FLAGS", "And for the other");
  line.texts("--plugin", plugins, "LIB.so", "Load custom layers for both");
  line.integer("--iterations", iterations, 1, "How long to run each. Default: 1");
  line.real("--tolerance", tolerance, 0, 2,
            "As a share of a blob's norm; 0 demands the same bits. Default: by precision");
  line.comma_list("--runs", prefixes, "A,B",
                  "Or lay the curves of these snapshot prefixes over each other");
  line.text("--out", page, "FILE.html", "The page for --runs");
  if (!line.parse(words)) return 0;
  if (!prefixes.empty() || !page.empty()) {
    if (prefixes.empty() || page.empty() || !traces.empty() || !solver_file.empty() || iterations ||
        tolerance || !(flags_a + flags_b).empty())
      usage_error("--runs and --out go together, and with nothing else",
                  "mini_diff --runs first,second --out runs.html");
    write_file(page, compare_runs(prefixes));
    return 0;
  }
  const bool runs = !solver_file.empty();
  if (traces.size() != (runs ? 0 : 2) ||
      (!runs && (iterations || !flags_a.empty() || !flags_b.empty()))) {
    usage_error("mini_diff takes either two traces, or --solver with --a and --b",
                "mini_diff --help shows both forms");
  }

  quieten_log(true);
  for (const std::string& plugin : plugins) load_plugin(plugin);
  std::optional<TracedRun> a;
  std::optional<TracedRun> b;
  if (runs) {
    traces = {a.emplace("a", solver_file, flags_a, iterations.value_or(1)).path,
              b.emplace("b", solver_file, flags_b, iterations.value_or(1)).path};
  }
  const Comparison comparison = compare_traces(traces[0], traces[1], tolerance);
  std::cout << comparison.text;
  return comparison.differs ? 1 : 0;
}

[[maybe_unused]] const bool kRegistered = register_tool("mini_diff", diff);

}  // namespace
}  // namespace mini
