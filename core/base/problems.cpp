#include "core/base/problems.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/text.h"

namespace mini {

std::vector<Report> merged(const std::vector<Report>& problems) {
  std::set<std::string> seen;
  std::map<std::string, size_t> places;  // by cause
  std::vector<std::pair<Report, std::vector<std::string>>> causes;
  for (const Report& problem : problems) {
    if (!seen.insert(problem.text()).second) continue;
    const bool of_layer = !problem.layer.empty() && problem.record.empty();
    const std::string cause =
        of_layer ? cat(problem.message, problem.help, problem.because) : problem.text();
    const auto [place, fresh] = places.try_emplace(cause, causes.size());
    fresh ? void(causes.push_back({problem, {}}))
          : causes[place->second].second.push_back(problem.layer);
  }
  std::vector<Report> reports;
  for (auto& [report, others] : causes) {
    if (!others.empty()) {
      report.because += cat(report.because.empty() ? "" : "\n", "the same holds for ",
                            others.size() > 1 ? "layers " : "layer ", abridged(others));
    }
    reports.push_back(std::move(report));
  }
  return reports;
}

void throw_if_any(const std::vector<Report>& problems) {
  if (problems.empty()) return;
  const std::vector<Report> reports = merged(problems);
  Error error(reports[0]);
  error.further.assign(reports.begin() + 1, reports.end());
  throw std::move(error);
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error({.code = Code::out_of_memory,
                  .message = "the host ran out of memory",
                  .help = "use a smaller net, batch or prefetch"});
  } catch (const std::exception& error) {
    return Error(
        {.code = Code::internal,
         .message = cat("unexpected failure: ", error.what()),
         .help = "if no custom layer threw this, please report it with the command and the net"});
  }
}

}  // namespace mini
