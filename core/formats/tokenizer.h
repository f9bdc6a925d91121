// Byte-level BPE, from a tokenizer.json of the `tokenizers` library. Other kinds are refused.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/base/pattern.h"

namespace mini {

struct Token {
  int32_t id;
  size_t offset;  // of its first byte
};

class Tokenizer {
 public:
  Tokenizer(const std::string& json, const std::string& path);
  static Tokenizer read(const std::string& path);
  static std::string json_for_bytes();  // a token for each byte, whose value is its id

  // Adds the tokens of a UTF-8 text, and gives the bytes that they cover. Unless the text `ends`
  // here, that leaves out the last few words, whose tokens may depend on what follows.
  size_t encode(std::string_view text, bool ends, std::vector<Token>& tokens);

  int64_t size() const { return std::ssize(texts_); }
  const std::string& text_of(int64_t id) const { return texts_.at(id); }
  bool is_special(int64_t id) const;

 private:
  friend class TokenizerReader;

  struct Merge {
    int32_t rank, id;
  };
  struct Added {
    int32_t id;
    bool special;
  };
  struct Piece {
    std::string_view text;
    int32_t added = -1;
  };

  std::vector<Piece> pieces_of(std::string_view text) const;
  const std::vector<int32_t>& ids_of(std::string_view word);
  std::vector<int32_t> merged(std::string_view word) const;

  std::string path_;
  std::vector<std::string> texts_;  // by id
  std::unordered_map<std::string, int32_t> ids_;
  std::unordered_map<uint64_t, Merge> merges_;  // by the two ids
  bool whole_words_ = false;                    // one that is a token is not built by merges
  std::unordered_map<std::string, Added> added_;
  size_t longest_added_ = 0;
  std::unique_ptr<Pattern> finds_added_;
  std::vector<Pattern> splits_;
  std::unordered_map<std::string, std::vector<int32_t>> known_words_;
};

}  // namespace mini
