// The warnings of one job: which are allowed or denied, and which have been given.
#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "core/base/error.h"

namespace mini {

class Warnings : public std::enable_shared_from_this<Warnings> {
 public:
  // The one that last listened on this thread, or else on any. It may be null.
  static std::shared_ptr<Warnings> present();
  void listen();

  // Each takes codes, or "all". A code that is named outranks "all". Throws usage.
  void choose(const std::vector<std::string>& allow, const std::vector<std::string>& deny);
  bool allows(Code code) const;

  // Whether to show it. Each is shown once, and a denied one waits for a safe place to be thrown.
  bool admit(const Report& warning);
  std::vector<Report> given() const;
  std::vector<Report> take_denied();
  bool has_denied() const;

 private:
  mutable std::mutex mutex_;
  std::set<Code> allowed_, refused_;
  std::set<std::pair<Code, std::string>> seen_;
  std::vector<Report> given_, denied_;
};

// These ask the present one.
bool is_allowed(Code code);
void throw_denied_warnings();
void log_warnings_again();  // a line for each

}  // namespace mini
