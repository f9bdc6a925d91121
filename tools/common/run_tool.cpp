#include <algorithm>
#include <csignal>
#include <iostream>
#include <system_error>

#include "core/base/allowance.h"
#include "core/base/crash.h"
#include "core/base/error_json.h"
#include "core/base/files.h"
#include "core/base/problems.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/base/warnings.h"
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

// An error may come before the inputs have been read, so each file that the command names is one.
void note_named_files(const Words& words, const std::string& but) {
  for (const std::string& word : words) {
    for (const std::string& name : split(word.substr(word.find('=') + 1), ',')) {
      if (name != but || std::ranges::count(words, name) > 1) note_input(name);
    }
  }
}

}  // namespace

void require_written(std::FILE* stream, const std::string& name) {
  if (std::fflush(stream) == 0 && std::ferror(stream) == 0) return;
  throw Error(
      {.code = Code::io_error,
       .message = cat("the results could not be written to ", name),
       .help = "send them to a disk with room, or to a program that reads them to the end"});
}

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
    note_named_files(words, json_path);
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
  // A file-size limit and a closed pipe are then failed writes like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  const auto warnings = std::make_shared<Warnings>();
  warnings->listen();
  protect_inputs();
  share_cores();
  try {
    try {
      const int status = body(words);
      if (status == 0) throw_denied_warnings();
      require_written(stdout, "standard output");
      return status;
    } catch (const std::system_error&) {  // as fmt reports a failed write
      require_written(stdout, "standard output");
      throw;
    }
  } catch (const std::exception&) {
    return fail(current_error());
  }
}

}  // namespace mini
