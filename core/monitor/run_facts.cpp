#include "core/monitor/run_facts.h"

#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/base/text.h"

namespace mini {
namespace {

constexpr int kVersion = 1;
constexpr std::string_view kOpening = "<script type='application/json' id='run'>";

}  // namespace

std::string RunFacts::markup() const {
  const nlohmann::json json = {
      {"version", kVersion}, {"origin", origin}, {"settings", settings}, {"scores", scores}};
  std::string text;
  for (const char c : json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace))
    text += c == '<' ? "\\u003c" : std::string(1, c);
  return cat(kOpening, text, "</script>\n");
}

RunFacts RunFacts::read(const std::string& prefix) {
  const std::string path = report_file(prefix);
  require_exists(path, "report", "give the snapshot_prefix of a run that mini_train has made");
  const std::string page = read_file(path, "report");
  const size_t opening = page.find(kOpening);
  const size_t start = opening == std::string::npos ? page.size() : opening + kOpening.size();
  try {
    const auto json = nlohmann::json::parse(page.substr(start, page.find('<', start) - start));
    if (json.at("version").get<int>() > kVersion)
      refuse_file(path, "the report comes from a later minitrain", "use that one");
    RunFacts facts;
    json.at("origin").get_to(facts.origin);
    json.at("settings").get_to(facts.settings);
    json.at("scores").get_to(facts.scores);
    return facts;
  } catch (const nlohmann::json::exception&) {
    refuse_file(path, "the file is not a whole report of mini_train's",
                "resume the run, which writes it again");
  }
}

}  // namespace mini
