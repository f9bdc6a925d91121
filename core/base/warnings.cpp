#include "core/base/warnings.h"

#include <algorithm>
#include <utility>

#include "core/base/log.h"
#include "core/base/problems.h"
#include "core/base/text.h"

namespace mini {
namespace {

constexpr size_t kMostKept = 1000;

std::mutex latest_mutex;
std::weak_ptr<Warnings> latest;
thread_local std::weak_ptr<Warnings> of_this_thread;

std::set<Code> codes_named(const std::vector<std::string>& names) {
  std::set<Code> codes;
  for (const std::string& name : names) {
    if (name == "all") continue;
    if (kind_of(*codes.insert(code_named(name)).first) == CodeKind::warning) continue;
    throw Error({.code = Code::usage,
                 .message = cat("there is no warning \"", name, '"'),
                 .help = suggest(name, warning_names(), "docs/errors.md lists the codes")});
  }
  return codes;
}

}  // namespace

std::shared_ptr<Warnings> Warnings::present() {
  if (std::shared_ptr<Warnings> own = of_this_thread.lock()) return own;
  const std::lock_guard lock(latest_mutex);
  return latest.lock();
}

void Warnings::listen() {
  const std::lock_guard lock(latest_mutex);
  latest = of_this_thread = weak_from_this();
}

void Warnings::choose(const std::vector<std::string>& allow, const std::vector<std::string>& deny) {
  const std::set<Code> to_allow = codes_named(allow);
  const std::set<Code> to_deny = codes_named(deny);
  for (const std::string& name : allow) {
    if (std::ranges::count(deny, name) == 0) continue;
    throw Error({.code = Code::usage,
                 .message = cat('"', name, "\" is both allowed and denied"),
                 .help = "name it once"});
  }
  const std::lock_guard lock(mutex_);
  allowed_ = to_allow;
  refused_ = to_deny;
  for (const Code code : codes_named(warning_names())) {
    if (to_allow.contains(code) || to_deny.contains(code)) continue;
    if (std::ranges::count(allow, "all") > 0) allowed_.insert(code);
    if (std::ranges::count(deny, "all") > 0) refused_.insert(code);
  }
}

bool Warnings::allows(Code code) const {
  const std::lock_guard lock(mutex_);
  return allowed_.contains(code);
}

bool Warnings::admit(const Report& warning) {
  const std::lock_guard lock(mutex_);
  if (allowed_.contains(warning.code)) return false;
  const bool denied = refused_.contains(warning.code);
  if (denied && denied_.size() < kMostKept) denied_.emplace_back(warning).denied = true;
  if (given_.size() == kMostKept) return !denied;
  if (!seen_.emplace(warning.code, warning.layer.empty() ? warning.message : warning.layer).second)
    return false;
  given_.push_back(warning);
  return !denied;
}

std::vector<Report> Warnings::given() const {
  const std::lock_guard lock(mutex_);
  return given_;
}

std::vector<Report> Warnings::take_denied() {
  const std::lock_guard lock(mutex_);
  return std::exchange(denied_, {});
}

bool Warnings::has_denied() const {
  const std::lock_guard lock(mutex_);
  return !denied_.empty();
}

bool is_allowed(Code code) {
  const std::shared_ptr<Warnings> warnings = Warnings::present();
  return warnings && warnings->allows(code);
}

void throw_denied_warnings() {
  if (const std::shared_ptr<Warnings> warnings = Warnings::present())
    throw_if_any(warnings->take_denied());
}

void log_warnings_again() {
  constexpr size_t kMostListed = 20;
  const std::shared_ptr<Warnings> warnings = Warnings::present();
  const std::vector<Report> given = warnings ? warnings->given() : std::vector<Report>();
  if (given.empty()) return;
  log_info(cat("The run gave ", counted(std::ssize(given), "warning"), ':'));
  for (size_t i = 0; i < std::min(given.size(), kMostListed); ++i) {
    const Report& warning = given[i];
    log_info(cat("  [", name_of(warning.code), "] ",
                 warning.layer.empty() ? "" : warning.layer + ": ",
                 warning.message.substr(0, warning.message.find('\n'))));
  }
}

}  // namespace mini
