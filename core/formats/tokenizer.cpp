#include "core/formats/tokenizer.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "core/base/error.h"
#include "core/base/text.h"

namespace mini {

bool Tokenizer::is_special(int64_t id) const {
  const auto found = added_.find(text_of(id));
  return found != added_.end() && found->second.id == id && found->second.special;
}

std::vector<Tokenizer::Piece> Tokenizer::pieces_of(std::string_view text) const {
  std::vector<Piece> pieces;
  const auto take = [&](std::string_view part, bool is_added) {
    Piece& piece = pieces.emplace_back(Piece{part});
    if (!is_added) return;
    size_t longest = 0;  // the match may have taken white space with it
    for (const auto& [content, added] : added_) {
      if (content.size() <= longest || part.find(content) == std::string::npos) continue;
      longest = content.size();
      piece.added = added.id;
    }
  };
  finds_added_ ? finds_added_->split(text, take) : take(text, false);
  for (const Pattern& pattern : splits_) {
    for (const Piece& piece : std::exchange(pieces, {})) {
      if (piece.added >= 0) pieces.push_back(piece);
      if (piece.added < 0)
        pattern.split(piece.text,
                      [&](std::string_view part, bool /*matches*/) { pieces.push_back({part}); });
    }
  }
  return pieces;
}

// The earliest merge in the list goes first, and of its places the leftmost.
std::vector<int32_t> Tokenizer::merged(std::string_view word) const {
  struct Part {
    int32_t id, before, after;
  };
  std::vector<Part> parts;
  for (const char byte : word) {
    const auto found = ids_.find({byte});
    if (found == ids_.end()) {
      throw Error({.code = Code::record_invalid,
                   .message = cat("the tokenizer has no token for the byte ",
                                  int{static_cast<uint8_t>(byte)}),
                   .help = "remove that character from the text",
                   .where = {path_}});
    }
    const auto place = static_cast<int32_t>(parts.size());
    parts.push_back({found->second, place - 1, place + 1});
  }
  const auto end = static_cast<int32_t>(parts.size());
  const auto merge_at = [&](int32_t place) -> const Merge* {
    if (place < 0 || parts[place].id < 0 || parts[place].after == end) return nullptr;
    const auto found =
        merges_.find(static_cast<uint64_t>(parts[place].id) << 32 | parts[parts[place].after].id);
    return found == merges_.end() ? nullptr : &found->second;
  };
  using Candidate = std::pair<int32_t, int32_t>;  // its rank and its place
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> waiting;
  const auto consider = [&](int32_t place) {
    if (const Merge* merge = merge_at(place)) waiting.emplace(merge->rank, place);
  };
  for (int32_t place = 0; place < end; ++place) consider(place);
  while (!waiting.empty()) {
    const auto [rank, place] = waiting.top();
    waiting.pop();
    const Merge* merge = merge_at(place);
    if (merge == nullptr || merge->rank != rank) continue;
    Part& second = parts[parts[place].after];
    parts[place].id = merge->id;
    parts[place].after = second.after;
    second.id = -1;
    if (second.after < end) parts[second.after].before = place;
    consider(parts[place].before);
    consider(place);
  }
  std::vector<int32_t> ids;
  for (int32_t place = 0; place < end; place = parts[place].after) ids.push_back(parts[place].id);
  return ids;
}

const std::vector<int32_t>& Tokenizer::ids_of(std::string_view word) {
  constexpr size_t kMostKnown = 100'000;
  constexpr size_t kLongestKnown = 64;
  if (known_words_.size() == kMostKnown) known_words_.clear();
  const std::string key(word.size() > kLongestKnown ? "" : word);
  std::vector<int32_t>& ids = known_words_[key];
  if (!key.empty() && !ids.empty()) return ids;
  const auto whole = whole_words_ ? ids_.find(std::string(word)) : ids_.end();
  return ids = whole != ids_.end() ? std::vector{whole->second} : merged(word);
}

size_t Tokenizer::encode(std::string_view text, bool ends, std::vector<Token>& tokens) {
  std::vector<Piece> pieces = pieces_of(text);
  const auto start_of = [&](const Piece& piece) {
    return static_cast<size_t>(piece.text.data() - text.data());
  };
  const auto end_of = [&](const Piece& piece) { return start_of(piece) + piece.text.size(); };
  if (!ends) {  // those that an added token may yet swallow, and the white space before them
    while (!pieces.empty() && end_of(pieces.back()) + longest_added_ >= text.size())
      pieces.pop_back();
    pieces.resize(std::max<size_t>(pieces.size(), 2) - 2);
  }
  for (const Piece& piece : pieces) {
    size_t offset = start_of(piece);
    if (piece.added >= 0) tokens.push_back({piece.added, offset});
    if (piece.added >= 0) continue;
    for (const int32_t id : ids_of(piece.text))
      tokens.push_back({id, std::exchange(offset, offset + texts_[id].size())});
  }
  return pieces.empty() ? 0 : end_of(pieces.back());
}

}  // namespace mini
