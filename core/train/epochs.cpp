#include "core/train/epochs.h"

#include <cmath>

#include "core/base/text.h"
#include "core/config/overrides.h"

namespace mini {
namespace {

constexpr std::pair<const char*, const char*> kFields[] = {
    {"max_epochs", "max_iter"},      {"test_epochs", "test_interval"},
    {"snapshot_epochs", "snapshot"}, {"warmup_epochs", "warmup_iter"},
    {"stepsize_epochs", "stepsize"}, {"stepvalue_epochs", "stepvalue"}};

int64_t iterations_in(const Options& solver, const char* field, float epochs, int64_t epoch) {
  const double count = std::round(double{epochs} * static_cast<double>(epoch));
  if (epochs < 0 || count > INT32_MAX) {
    solver.refuse(
        field, cat(field, " is ", epochs),
        epochs < 0 ? "set it to 0 or more" : "lower it: a run has fewer than 2^31 iterations");
  }
  return std::max<int64_t>(static_cast<int64_t>(count), epochs > 0 ? 1 : 0);
}

}  // namespace

std::string field_in_epochs(const Options& solver) {
  for (const auto& [field, caffes] : kFields) {
    if (solver.has(field)) return field;
  }
  return "";
}

// Where a length is given both ways, --set overrules the file.
Options in_iterations(Options solver, int64_t epoch) {
  for (const auto& [field, caffes] : kFields) {
    if (!solver.has(field)) continue;
    if (solver.has(caffes) && Overrides::gave(solver, field) == Overrides::gave(solver, caffes))
      solver.refuse(field, cat("both ", field, " and ", caffes, " are set"), "keep one");
    if (!solver.has(caffes) || Overrides::gave(solver, field)) {
      const bool list = caffes == std::string_view("stepvalue");
      std::vector<int64_t> counts;
      for (const float epochs : list ? solver.reals(field) : std::vector{solver.real(field)})
        counts.push_back(iterations_in(solver, field, epochs, epoch));
      solver.set(caffes, counts);
    }
    solver.clear(field);
  }
  return solver;
}

}  // namespace mini
