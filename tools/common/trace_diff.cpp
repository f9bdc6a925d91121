#include "tools/common/trace_diff.h"

#include <fmt/format.h>

#include "core/base/text.h"
#include "core/engine/trace.h"

namespace mini {
namespace {

// Reads a trace one batch at a time.
class Batches {
 public:
  explicit Batches(const std::string& path) : reader(path), ahead_(reader.next()) {}

  std::vector<TraceEntry> next() {
    std::vector<TraceEntry> all;
    while (ahead_ && (all.empty() || key(*ahead_) == key(all[0])))
      all.push_back(*std::exchange(ahead_, reader.next()));
    return all;
  }

  static std::tuple<int64_t, std::string, int64_t> key(const TraceEntry& e) {
    return {e.iteration, e.phase, e.batch};
  }

  TraceReader reader;

 private:
  std::optional<TraceEntry> ahead_;
};

std::string place(const TraceEntry& e) {
  const char* what = e.pass == "backward" ? "the gradient of " : "";
  return fmt::format("{} iteration {}, {}, layer {}, {}{}", e.phase, e.iteration, e.pass, e.layer,
                     what, e.blob);
}

// Rounding can flip a ReLU or a maximum, which changes a gradient by whole terms.
double default_tolerance(const std::string& a, const std::string& b, const TraceEntry& entry) {
  const auto either = [&](const char* precision) { return a == precision || b == precision; };
  const bool narrow = either("bf16") || either("fp16");
  if (entry.pass == "forward") return narrow ? 5e-2 : either("tf32") ? 1e-2 : 1e-3;
  return narrow ? 0.5 : either("tf32") ? 0.15 : 2e-2;
}

class Comparer {
 public:
  Comparer(const std::string& a, const std::string& b, std::optional<double> tolerance)
      : a_(a), b_(b), tolerance_(tolerance) {}

  Comparison run() {
    const std::string runs =
        fmt::format("  a        {}\n  b        {}\n", a_.reader.run(), b_.reader.run());
    for (;;) {
      const std::vector<TraceEntry> a = a_.next();
      const std::vector<TraceEntry> b = b_.next();
      if (a.empty() && b.empty()) break;
      if (a.empty() || b.empty() || Batches::key(a[0]) != Batches::key(b[0])) {
        const auto next = [](const std::vector<TraceEntry>& e) {
          return e.empty() ? "ends"
                           : cat("goes on with ", e[0].phase, " iteration ", e[0].iteration);
        };
        return {true, fmt::format("The runs differ: after {} that agree, a {} and b {}\n{}",
                                  counted(compared_, "blob"), next(a), next(b), runs)};
      }
      if (const std::string found = compare(a, b); !found.empty()) return {true, found + runs};
    }
    if (compared_ == 0) return {true, "The runs differ: they have no blob in common\n" + runs};
    if (largest_place_.empty())
      return {false, fmt::format("The runs are identical: {} have the same bits\n{}",
                                 counted(compared_, "blob"), runs)};
    return {false,
            fmt::format("The runs agree within tolerance over {}\n  largest  {:.2g} at {}\n{}",
                        counted(compared_, "blob"), largest_, largest_place_, runs)};
  }

 private:
  // Blobs that only one side has are those that the other has fused away.
  std::string compare(const std::vector<TraceEntry>& a, const std::vector<TraceEntry>& b) {
    std::map<std::tuple<std::string, std::string, std::string>, std::deque<const Sketch*>> others;
    std::map<std::pair<std::string, std::string>, double> layer_norms;
    for (const TraceEntry& e : b) {
      others[{e.pass, e.layer, e.blob}].push_back(&e.sketch);
      double& norm = layer_norms[{e.pass, e.layer}];
      norm = std::max(norm, e.sketch.norm);
    }
    for (const TraceEntry& e : a) {
      std::deque<const Sketch*>& queue = others[{e.pass, e.layer, e.blob}];
      if (queue.empty()) continue;
      const Sketch& other = *queue.front();
      queue.pop_front();
      ++compared_;
      if (e.sketch.shape != other.shape) {
        return fmt::format("The runs differ at {}\n  shapes   {} and {}\n", place(e),
                           bracketed(e.sketch.shape), bracketed(other.shape));
      }
      if (e.sketch.hash == other.hash) continue;
      // A bias before a batch norm has a gradient of 0 and rounding noise, and so stays near 0
      // itself: it is judged on the scale of its layer.
      const double floor = e.pass == "forward" ? 0 : 0.1 * layer_norms[{e.pass, e.layer}];
      const double size =
          e.sketch.distance(other) / std::max({e.sketch.norm, other.norm, floor, 1e-30});
      const double tolerance =
          tolerance_.value_or(default_tolerance(a_.reader.precision(), b_.reader.precision(), e));
      if (!(size <= tolerance) || tolerance == 0) {
        return fmt::format(
            "The runs differ at {}\n  by       {:.2g} of its norm, with a tolerance of {:.2g}\n  "
            "norms    {:.6g} and {:.6g}\n",
            place(e), size, tolerance, e.sketch.norm, other.norm);
      }
      if (size < largest_) continue;
      largest_ = size;
      largest_place_ = place(e);
    }
    return "";
  }

  Batches a_, b_;
  std::optional<double> tolerance_;
  int64_t compared_ = 0;
  double largest_ = 0;
  std::string largest_place_;
};

}  // namespace

Comparison compare_traces(const std::string& path_a, const std::string& path_b,
                          std::optional<double> tolerance) {
  return Comparer(path_a, path_b, tolerance).run();
}

}  // namespace mini
