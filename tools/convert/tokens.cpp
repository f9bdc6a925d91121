// From any amount of text to token files, in constant memory.
#include <algorithm>
#include <filesystem>
#include <fstream>

#include "core/base/encoding.h"
#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/staged_folder.h"
#include "core/formats/token_file.h"
#include "core/formats/tokenizer.h"
#include "tools/convert/converters.h"
#include "tools/convert/progress.h"

namespace mini {
namespace {

constexpr size_t kChunk = 1 << 20;
constexpr size_t kLongestWord = 8 * kChunk;

// Without a last character that may be incomplete.
std::string_view whole_characters(std::string_view text) {
  size_t end = text.size() - 1;
  while (end > 0 && text.size() - end < 4 && (text[end] & 0xc0) == 0x80) --end;
  return text.substr(0, end);
}

void require_text(std::string_view text, const std::string& path, int64_t lines_before) {
  if (text.find('\0') != std::string::npos)
    refuse_file(path, path + " is not UTF-8 text",
                advice_for_foreign_file(text, "save it as UTF-8"));
  try {
    require_utf8(text, path);
  } catch (Error& error) {
    error.where.line =
        static_cast<int>(std::min<int64_t>(error.where.line + lines_before, INT32_MAX));
    throw;
  }
}

// Calls take(id, byte) for each token, and gives the size of the file.
int64_t tokenize(const std::string& path, Tokenizer& tokenizer,
                 const std::function<void(int32_t, int64_t)>& take) {
  std::ifstream file(path, std::ios::binary);
  std::string held;
  std::vector<Token> tokens;
  int64_t done = 0;
  for (int64_t lines = 0; !file.eof(); tokens.clear()) {
    const size_t before = held.size();
    held.resize(before + kChunk);
    held.resize(before + file.read(held.data() + before, kChunk).gcount());
    if (!file && !file.eof())
      refuse_file(path, "cannot read the text " + path, "name a file that you may read");
    if (done == 0 && held.starts_with("\xef\xbb\xbf")) held.erase(0, done = 3);

    const std::string_view text = file.eof() ? held : whole_characters(held);
    require_text(text, path, lines);
    const size_t used = tokenizer.encode(text, file.eof(), tokens);
    for (const Token& token : tokens) take(token.id, done + static_cast<int64_t>(token.offset));
    lines += std::ranges::count(text.substr(0, used), '\n');
    done += static_cast<int64_t>(used);
    if (held.erase(0, used).size() > kLongestWord) {
      throw Error({.code = Code::size_overflow,
                   .message = cat("from byte ", done, " on, the text has no break for ",
                                  byte_size(kLongestWord)),
                   .help = "check that this is the file you meant",
                   .where = {path}});
    }
  }
  return done;
}

}  // namespace

Summary tokenize_texts(const TextRequest& request) {
  const std::string json = request.tokenizer == "bytes" ? Tokenizer::json_for_bytes()
                                                        : read_text(request.tokenizer, "tokenizer");
  Tokenizer tokenizer(json, request.tokenizer);
  int64_t bytes = 0;
  for (const std::string& path : request.files) {
    require_exists(path, "text");
    std::error_code unknown;
    const uintmax_t size = std::filesystem::file_size(path, unknown);
    bytes += unknown ? 0 : static_cast<int64_t>(size);
  }

  // The share for testing is the end of each block, so that it samples the whole text.
  constexpr int64_t kLeastBlock = 10000;
  const int64_t block =
      bytes > 0 && bytes < kLeastBlock ? bytes : std::max(kLeastBlock, bytes / 128);
  const double trained = (1 - request.test_share) * static_cast<double>(block);

  std::array<int64_t, 2> counts = {};
  StagedFolder folder(request.folder, {"tokenizer.json", "texts.json", "test.places",
                                       "train.places", "test.tokens", "train.tokens"});
  folder.fill([&](const std::string& part) {
    TokenWriter train(part + "/train", tokenizer.size());
    TokenWriter test(part + "/test", tokenizer.size());
    RecordCounter progress("Tokenizing, in KiB:", bytes >> 10);
    std::vector<TextFile> texts;
    int64_t start = 0;
    int64_t seen = 0;
    for (const std::string& path : request.files) {
      texts.push_back({path, tokenize(path, tokenizer, [&](int32_t id, int64_t byte) {
                         const int64_t place = start + byte;
                         (static_cast<double>(place % block) < trained ? train : test)
                             .add(id, place, std::ssize(tokenizer.text_of(id)));
                         if (++seen % 65536 == 0 && place < bytes) progress.show(place >> 10);
                       })});
      start += texts.back().bytes;
    }
    counts = {train.finish(), test.finish()};
    if (counts[0] == 0)
      throw Error({.code = Code::usage,
                   .message = "no token is left to train on",
                   .help = "give more text, or a smaller --test-share"});
    write_list_of_texts(part, texts);
    write_file(part + "/tokenizer.json", json);
  });
  return {cat(request.folder, ": ", counted(counts[0], "token"), " to train on and ", counts[1],
              " to test on, from a vocabulary of ", tokenizer.size())};
}

}  // namespace mini
