// A thin front on CLI11, which is slow to compile, that also takes Caffe's spellings.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(*-identifier-naming)
class App;
}

namespace mini {

class Error;

class CommandLine {
 public:
  CommandLine(const std::string& tool, const std::string& purpose, const std::string& examples);

  CommandLine verb(const std::string& name, const std::string& purpose);
  bool chosen() const;  // of a verb
  void group(const std::string& title) { group_ = title; }

  // A name without dashes is positional.
  void flag(const std::string& name, bool& target, const std::string& help);
  void text(const std::string& name, std::string& target, const std::string& kind,
            const std::string& help, bool required = false);
  void texts(const std::string& name, std::vector<std::string>& target, const std::string& kind,
             const std::string& help, bool required = false);
  void comma_list(const std::string& name, std::vector<std::string>& target,
                  const std::string& kind, const std::string& help, bool required = false);
  void choice(const std::string& name, std::string& target, const std::vector<std::string>& choices,
              const std::string& help);
  void integer(const std::string& name, std::optional<int64_t>& target, int64_t least,
               const std::string& help);
  void real(const std::string& name, std::optional<double>& target, double least, double most,
            const std::string& help);

  // Throws usage. Returns false if it has answered --help or --version.
  bool parse(std::vector<std::string> words);

 private:
  CommandLine(std::shared_ptr<CLI::App> root, CLI::App* app) : root_(std::move(root)), app_(app) {}

  std::shared_ptr<CLI::App> root_;
  CLI::App* app_;
  std::string group_ = "Options";
};

[[noreturn]] void usage_error(const std::string& message, const std::string& help);

using Words = std::vector<std::string>;

std::vector<char*> arguments_of(Words& command);  // as exec takes them

// Flushes the stream, and throws io-error if anything that went to it was lost.
void require_written(std::FILE* stream, const std::string& name);

// Prints the error, writes the --error-json file that the words name, and gives the exit status.
int report_error(const Error& error, const Words& words);

bool register_tool(const std::string& name, int (*body)(const Words&));

// Runs the tool that `program` is named after, or else the only one that there is. Whatever goes
// wrong becomes one message, the --error-json file and a status.
int run_tool(const std::string& program, const Words& words);
const std::string& own_program();  // for a tool that starts itself again

// For --python-layers: becomes a Python that runs the same tool. Returns if the words lack that
// flag.
int hand_to_python(const Words& words);

}  // namespace mini
