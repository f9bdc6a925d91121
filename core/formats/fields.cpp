#include "core/formats/fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/base/text.h"
#include "core/formats/list_file.h"

namespace mini {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// Takes a field in quotes, inside which a doubled quote is one, if that is what `rest` starts with.
std::optional<std::string> take_quoted(std::string_view& rest, char separator) {
  const size_t open = rest.find_first_not_of(' ');
  if (open == kNowhere || (rest[open] != '"' && rest[open] != '\'')) return std::nullopt;
  const char quote = rest[open];
  std::string field;
  for (size_t i = open + 1; i < rest.size(); field += rest[i++]) {
    if (rest[i] != quote) continue;
    ++i;
    if (i < rest.size() && rest[i] == quote) continue;
    const size_t end = std::min(rest.find_first_not_of(' ', i), rest.size());
    if (end < rest.size() && rest[end] != separator) break;
    rest.remove_prefix(std::min(end + 1, rest.size()));
    return field;
  }
  return std::nullopt;
}

// As in 1,234: one to three digits, the mark, and three more.
bool may_group_thousands(std::string_view number, size_t mark) {
  const size_t first = number.find_first_of("0123456789");
  return first < mark && mark - first <= 3 && number[first] != '0' && number.size() - mark == 4 &&
         number.find_first_of("eE") == kNowhere;
}

}  // namespace

Fields split_fields(std::string_view line, char separator) {
  Fields fields;
  while (!line.empty()) {
    if (const std::optional<std::string> quoted = take_quoted(line, separator)) {
      fields.emplace_back(trimmed(*quoted));
      continue;
    }
    const size_t end = std::min(line.find(separator), line.size());
    fields.emplace_back(trimmed(line.substr(0, end)));
    line.remove_prefix(std::min(end + 1, line.size()));
  }
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields;
}

std::optional<double> number_in(std::string_view field) {
  if (field == "true" || field == "True" || field == "TRUE") return 1;
  if (field == "false" || field == "False" || field == "FALSE") return 0;
  constexpr std::string_view kMinusSign = "\u2212";
  std::string text(field);
  if (text.starts_with(kMinusSign)) text.replace(0, kMinusSign.size(), "-");
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  std::replace(text.begin(), text.end(), ',', '.');
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, status] = std::from_chars(text.data(), end, value);
  if (status != std::errc{} || stop != end) return std::nullopt;
  return std::abs(value) <= std::numeric_limits<float>::max() ? std::optional(value) : std::nullopt;
}

void DecimalMark::see(const std::string& number, const Location& where) {
  const size_t at = number.find_first_of(".,");
  if (at == kNowhere) return;
  if (mark_ == 0) {
    mark_ = number[at];
    first_ = number;
    first_at_ = where;
  }
  certain_ |= mark_ == usual_ || !may_group_thousands(number, at);
  if (number[at] == mark_) return;
  throw Error({.code = Code::config_syntax,
               .message = cat("the number ", number, " has another decimal mark than ", first_,
                              " on line ", first_at_.line),
               .help = "use points or commas throughout, and no separator for thousands",
               .where = where});
}

void DecimalMark::require_certain() const {
  if (mark_ == 0 || certain_) return;
  throw Error({.code = Code::config_syntax,
               .message = cat("the number ", first_, " may have decimals or thousands"),
               .help = cat("write ", first_, "0 for the one, or leave out the ",
                           mark_ == ',' ? "comma" : "point", " for the other"),
               .where = first_at_});
}

}  // namespace mini
