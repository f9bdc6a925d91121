#include "core/base/text.h"

#include <fnmatch.h>

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

namespace mini {
namespace {

// Letters that are added, dropped, replaced or swapped with a neighbour.
size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> above(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 0; i < a.size(); ++i) {
    older.swap(above);
    above.swap(row);
    row[0] = i + 1;
    for (size_t j = 0; j < b.size(); ++j) {
      row[j + 1] = std::min({above[j] + (a[i] == b[j] ? 0 : 1), row[j] + 1, above[j + 1] + 1});
      if (i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j])
        row[j + 1] = std::min(row[j + 1], older[j - 1] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  return fmt::format("{}", fmt::join(words, separator));
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string abridged(std::vector<std::string> names) {
  constexpr size_t kMostNamed = 12;
  if (names.size() <= kMostNamed) return join(names);
  const size_t more = names.size() - kMostNamed;
  names.resize(kMostNamed);
  return cat(join(names), " and ", more, " more");
}

bool matches_pattern(const std::string& name, const std::string& pattern) {
  return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string bracketed(const std::vector<int64_t>& numbers) {
  return fmt::format("[{}]", fmt::join(numbers, ", "));
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string byte_size(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.1f} TiB", bytes / 1024);
}

std::string exact(float value) { return std::isnan(value) ? "NaN" : fmt::format("{}", value); }

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr size_t kLongestName = 256;  // the distance is quadratic
  if (word.size() > kLongestName) return "";
  std::string best;
  size_t least = word.size() < 7 ? 2 : word.size() < 14 ? 3 : 4;
  // An accented letter is several bytes, in either of Unicode's forms.
  least +=
      std::ranges::count_if(word, [](char c) { return static_cast<unsigned char>(c) >= 0x80; });
  for (const std::string& candidate : candidates) {
    if (candidate.size() >= word.size() + least || word.size() >= candidate.size() + least)
      continue;
    const size_t distance = edit_distance(lower_case(word), lower_case(candidate));
    if (distance < least && distance < word.size()) {
      least = distance;
      best = candidate;
    }
  }
  return best;
}

std::string suggest(std::string_view word, const std::vector<std::string>& candidates,
                    const std::string& otherwise) {
  const std::string best = nearest(word, candidates);
  return best.empty() ? otherwise : cat("did you mean ", best, '?');
}

}  // namespace mini
