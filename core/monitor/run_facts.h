// What made a run, as its report holds it for programs. docs/file-formats.md has the format.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace mini {

struct RunFacts {
  std::map<std::string, std::string> origin;    // the command, the versions and the files
  std::map<std::string, std::string> settings;  // that the iterations depend on
  std::vector<std::string> scores;              // the outputs that the chart shows

  static std::string report_file(const std::string& prefix) { return prefix + "_report.html"; }
  static RunFacts read(const std::string& prefix);  // throws file-missing or file-corrupt
  std::string markup() const;                       // which a browser does not show
};

}  // namespace mini
