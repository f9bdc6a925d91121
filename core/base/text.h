// Pieces of messages.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace mini {

// Its arguments, one after the other. Numbers have six significant digits, as in Caffe's log.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

std::string join(const std::vector<std::string>& words, std::string_view separator = ", ");
std::vector<std::string> split(std::string_view text, char separator);  // drops empty pieces
std::string abridged(std::vector<std::string> names);                   // "a, b and 3 more"
std::string lower_case(std::string_view text);
std::string bracketed(const std::vector<int64_t>& numbers);  // "[2, 3]"
std::string counted(int64_t count, std::string_view noun);   // "1 top", "2 tops"
std::string byte_size(double bytes);                         // "1.5 MiB"
std::string exact(float value);  // the shortest text that reads back as this value

// As a shell does it, but * also matches a slash. A name always matches itself.
bool matches_pattern(const std::string& name, const std::string& pattern);

// The candidate that `word` is most likely a slip for, or "" if none is close.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

// "did you mean X?" if a candidate is close, else `otherwise`.
std::string suggest(std::string_view word, const std::vector<std::string>& candidates,
                    const std::string& otherwise);

}  // namespace mini
