#include <algorithm>
#include <csignal>
#include <iostream>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/check/crash.h"
#include "core/check/error_json.h"
#include "tools/common/command_line.h"

namespace mini {
namespace {

// Found before the command line is parsed, so that a usage error is written there too.
std::string error_file(const Words& words) {
  std::string path;
  for (size_t i = 0; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    std::string name = words[i].substr(0, equals);
    std::replace(name.begin(), name.end(), '_', '-');
    if (name != "--error-json" && name != "-error-json") continue;
    path = equals != std::string::npos ? words[i].substr(equals + 1)
           : i + 1 < words.size()      ? words[i + 1]
                                       : "";
  }
  return path;
}

}  // namespace

int report_error(const Error& error, const Words& words) {
  const std::string json_path = error_file(words);
  constexpr size_t kMostShown = 20;
  std::cout.flush();
  std::cerr << error.text();
  for (size_t i = 0; i < std::min(kMostShown, error.further.size()); ++i)
    std::cerr << error.further[i].text();
  if (error.further.size() > kMostShown)
    std::cerr << "and " << error.further.size() - kMostShown << " more\n";
  try {
    if (!json_path.empty()) write_file(json_path, to_json(error));
  } catch (const Error& second) {
    std::cerr << second.text();
  }
  return exit_status(error.code);
}

int run_tool(int argc, char** argv, const std::function<int(const Words&)>& body) {
  const Words words(argv + 1, argv + argc);
  const auto fail = [words](const Error& error) { return report_error(error, words); };
  catch_crashes(fail);
  std::signal(SIGXFSZ, SIG_IGN);  // a file-size limit is then a failed write like any other
  try {
    return body(words);
  } catch (const Error& error) {
    return fail(error);
  } catch (const std::bad_alloc&) {
    return fail(Error({.code = Code::out_of_memory,
                       .message = "the host ran out of memory",
                       .help = "use a smaller net, batch or prefetch"}));
  } catch (const std::exception& error) {
    return fail(Error(
        {.code = Code::internal,
         .message = cat("unexpected failure: ", error.what()),
         .help = "if no custom layer threw this, please report it with the command and the net"}));
  }
}

}  // namespace mini
