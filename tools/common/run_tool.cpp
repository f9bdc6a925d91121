#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>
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

std::string started_as;

auto& tools() {
  static std::map<std::string, int (*)(const Words&)> all;
  return all;
}

bool spells(std::string word, const std::string& flag) {
  std::replace(word.begin(), word.end(), '_', '-');
  return word == flag || word == flag.substr(1);
}

// Found before the command line is parsed, so that a usage error is written there too.
std::string error_file(const Words& words) {
  std::string path;
  for (size_t i = 0; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    if (!spells(words[i].substr(0, equals), "--error-json")) continue;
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

bool register_tool(const std::string& name, int (*body)(const Words&)) {
  return tools().emplace(name, body).second;
}

const std::string& own_program() { return started_as; }

int hand_to_python(const Words& words) {
  if (std::ranges::none_of(words,
                           [](const std::string& w) { return spells(w, "--python-layers"); }))
    return 0;
  constexpr const char* kProgram = R"(import importlib.util, sys
if importlib.util.find_spec("minitrain") is None:
    print("error[version-mismatch]:", sys.executable, "has no package minitrain", file=sys.stderr)
    print("  help     install it, or name another Python as MINI_PYTHON", file=sys.stderr)
    sys.exit(4)
import minitrain.tools
sys.exit(minitrain.tools.run_here(sys.argv[1], sys.argv[2:])))";
  const char* chosen = std::getenv("MINI_PYTHON");
  Words command = {chosen != nullptr ? chosen : "python3", "-c", kProgram, tools().begin()->first};
  command.insert(command.end(), words.begin(), words.end());
  std::vector<char*> arguments = arguments_of(command);
  execvp(arguments[0], arguments.data());
  return report_error(
      Error({.code = Code::version_mismatch,
             .message = cat("--python-layers needs ", command[0], ", which could not be started"),
             .help = "install Python, or name another as MINI_PYTHON"}),
      words);
}

std::vector<char*> arguments_of(Words& command) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  return arguments;
}

int run_tool(const std::string& program, const Words& words) {
  started_as = program;
  const auto body = tools().size() == 1 ? tools().begin()->second
                                        : tools().at(std::filesystem::path(program).filename());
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
