// A regular expression over UTF-8, by PCRE2.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace mini {

class Pattern {
 public:
  // Throws file-corrupt, for the file that the expression came from.
  Pattern(const std::string& expression, std::string path);

  static std::string literal(std::string_view text);

  // Cuts valid UTF-8 into the matches and what lies between them, and calls take(part, is a match).
  void split(std::string_view text, const std::function<void(std::string_view, bool)>& take) const;

 private:
  std::shared_ptr<void> code_;
  std::string path_;
};

}  // namespace mini
