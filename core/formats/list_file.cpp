#include "core/formats/list_file.h"

#include <filesystem>
#include <fstream>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace mini {
namespace {

[[noreturn]] void refuse_line(const Location& where) {
  throw Error({.code = Code::size_overflow,
               .message = "the line is longer than 1 MiB",
               .help = "check that this is the file you meant, with one item on each line",
               .where = where});
}

// A large file is looked through before it is held in memory.
std::string read_lines(const std::string& path, const std::string& what) {
  constexpr uintmax_t kLarge = 64 << 20;
  std::error_code unknown;
  if (const uintmax_t size = std::filesystem::file_size(path, unknown);
      size > kLarge && size <= kLargestFile) {
    std::ifstream in(path, std::ios::binary);
    std::string piece(4 * kLongestLine + 4, '\0');  // a character has up to four bytes
    while (in.read(piece.data(), std::ssize(piece))) {
      if (piece.find('\n') == std::string::npos && piece.find('\r') == std::string::npos)
        refuse_line({path});
    }
  }
  return read_text(path, what);
}

}  // namespace

ListFile::ListFile(std::string path, const std::string& what)
    : path_(std::move(path)), text_(read_lines(path_, what)) {
  const bool binary = text_.find('\0') != std::string::npos;
  if (!binary) require_utf8(text_, path_);
  if (!binary && next()) {
    start_ = number_ = 0;
    return;
  }
  const bool workbook = text_.starts_with("PK\x03\x04") || text_.starts_with("\xd0\xcf\x11\xe0");
  throw Error(
      {.code = Code::file_corrupt,
       .message = cat("the ", what, ' ', path_, binary ? " is not a text file" : " is empty"),
       .help = workbook ? "if it is a spreadsheet, save it as CSV"
                        : "give a text file with one item on each line, saved as UTF-8",
       .where = {path_}});
}

std::optional<ListLine> ListFile::next() {
  while (start_ < text_.size()) {
    const size_t end = std::min(text_.find('\n', start_), text_.size());
    const std::string_view line = std::string_view(text_).substr(start_, end - start_);
    start_ = end + 1;
    ++number_;
    if (std::ssize(line) > kLongestLine) refuse_line({path_, number_});
    if (!trimmed(line).empty()) return ListLine{std::string(trimmed(line)), number_};
  }
  return std::nullopt;
}

std::vector<ListLine> read_list(const std::string& path, const std::string& what) {
  ListFile file(path, what);
  std::vector<ListLine> lines;
  while (std::optional<ListLine> line = file.next()) lines.push_back(std::move(*line));
  return lines;
}

std::string_view trimmed(std::string_view text) {
  // Also the no-break and zero-width spaces, the byte order mark that joining two files leaves
  // inside, and the end-of-file mark of DOS.
  constexpr std::string_view kBlanks[] = {" ", "\t", "\u00a0", "\u200b", "\ufeff", "\x1a"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string unquoted(const std::string& path) {
  return path.size() > 1 && path.front() == '"' && path.back() == '"'
             ? path.substr(1, path.size() - 2)
             : path;
}

}  // namespace mini
