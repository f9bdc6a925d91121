#include "tools/common/command_line.h"

#include <CLI/CLI.hpp>

#include "core/base/error.h"
#include "core/base/text.h"

namespace mini {
namespace {

void collect_options(const CLI::App& app, std::map<std::string, const CLI::Option*>& options) {
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) options["--" + name] = option;
  }
  for (const CLI::App* verb : app.get_subcommands({})) collect_options(*verb, options);
}

// Caffe's -solver is --solver, and -sigint_effect is --sigint-effect. A flag's value is left alone.
void respell(Words& words, const std::map<std::string, const CLI::Option*>& options) {
  Words known;
  for (const auto& entry : options) known.push_back(entry.first);
  for (size_t i = 0; i < words.size(); ++i) {
    std::string& word = words[i];
    if (word.size() < 3 || word[0] != '-') continue;
    if (word[1] != '-') word.insert(0, "-");
    const size_t end = std::min(word.find('='), word.size());
    std::replace(word.begin(), word.begin() + static_cast<std::ptrdiff_t>(end), '_', '-');
    const auto option = options.find(word.substr(0, end));
    if (option == options.end())
      usage_error("there is no option " + word.substr(0, end),
                  suggest(word.substr(0, end), known, "--help lists the options"));
    if (end == word.size() && option->second->get_items_expected_max() > 0) ++i;
  }
}

}  // namespace

void usage_error(const std::string& message, const std::string& help) {
  throw Error({.code = Code::usage, .message = message, .help = help});
}

CommandLine::CommandLine(const std::string& tool, const std::string& purpose,
                         const std::string& examples)
    : root_(std::make_shared<CLI::App>(purpose + '\n', tool)), app_(root_.get()) {
  app_->footer(examples.empty() ? "" : "Examples:\n" + examples);
  app_->get_formatter()->column_width(34);
  app_->set_version_flag("--version", tool + " " MINI_VERSION, "Print the version");
  app_->add_option("--error-json", "Also write an error as one JSON object")
      ->type_name("FILE");  // read by run_tool()
}

CommandLine CommandLine::verb(const std::string& name, const std::string& purpose) {
  app_->require_subcommand(1);
  return {root_, app_->add_subcommand(name, purpose)->fallthrough()};
}

bool CommandLine::chosen() const { return app_->parsed(); }

void CommandLine::flag(const std::string& name, bool& target, const std::string& help) {
  app_->add_flag(name, target, help)->group(group_);
}

void CommandLine::text(const std::string& name, std::string& target, const std::string& kind,
                       const std::string& help, bool required) {
  app_->add_option(name, target, help)
      ->type_name(kind)
      ->required(required)
      ->group(group_)
      ->take_last();
}

void CommandLine::texts(const std::string& name, Words& target, const std::string& kind,
                        const std::string& help, bool required) {
  app_->add_option(name, target, help)->type_name(kind)->required(required)->group(group_);
}

void CommandLine::comma_list(const std::string& name, Words& target, const std::string& kind,
                             const std::string& help, bool required) {
  const auto add = [&target](const Words& lists) {
    for (const std::string& list : lists) {
      for (std::string& item : split(list, ',')) target.push_back(std::move(item));
    }
  };
  app_->add_option_function<Words>(name, add, help)
      ->type_name(kind)
      ->required(required)
      ->group(group_)
      ->allow_extra_args(false);
}

void CommandLine::choice(const std::string& name, std::string& target, const Words& choices,
                         const std::string& help) {
  const auto check = [=](const std::string& value) {
    if (std::find(choices.begin(), choices.end(), value) != choices.end()) return std::string();
    usage_error(cat(name, " cannot be \"", value, '"'), "use one of " + join(choices));
  };
  app_->add_option(name, target, help)
      ->type_name(join(choices, "|"))
      ->check(check)
      ->group(group_)
      ->take_last();
}

void CommandLine::integer(const std::string& name, std::optional<int64_t>& target, int64_t least,
                          const std::string& help) {
  const auto set = [=, &target](const std::string& value) {
    std::istringstream in(value);
    if (!(in >> target.emplace()) || !in.eof() || *target < least)
      usage_error(cat(name, " cannot be \"", value, '"'),
                  cat("give a whole number, ", least, " or more"));
  };
  app_->add_option_function<std::string>(name, set, help)
      ->type_name("N")
      ->group(group_)
      ->take_last();
}

void CommandLine::real(const std::string& name, std::optional<double>& target, double least,
                       double most, const std::string& help) {
  const auto set = [=, &target](const std::string& value) {
    std::istringstream in(value);
    if (!(in >> target.emplace()) || !in.eof() || *target < least || *target > most) {
      usage_error(cat(name, " cannot be \"", value, '"'),
                  cat("give a number from ", least, " to ", most));
    }
  };
  app_->add_option_function<std::string>(name, set, help)
      ->type_name("X")
      ->group(group_)
      ->take_last();
}

bool CommandLine::parse(Words words) {
  std::map<std::string, const CLI::Option*> options;
  collect_options(*root_, options);
  respell(words, options);
  std::reverse(words.begin(), words.end());  // as CLI11 takes them
  try {
    root_->parse(words);
    return true;
  } catch (const CLI::Success& answered) {
    root_->exit(answered);
    return false;
  } catch (const CLI::ParseError& error) {
    usage_error(error.what(), root_->get_name() + " --help shows how to call it");
  }
}

}  // namespace mini
