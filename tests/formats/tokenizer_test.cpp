#include "core/formats/tokenizer.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/base/random.h"
#include "core/formats/token_file.h"
#include "tests/support/support.h"
#include "tools/convert/converters.h"

namespace mini {
namespace {

using Json = nlohmann::json;
using Tokens = InFolder;

// The file spells a space as Ġ.
Json small_tokenizer() {
  Json json = Json::parse(Tokenizer::json_for_bytes());
  for (const std::string merge : {"b c", "a b", "a a", "Ġ a", "Ġa bc", "Ġ Ġ"}) {
    const size_t id = json["model"]["vocab"].size();
    json["model"]["merges"].push_back(merge);
    json["model"]["vocab"][join(split(merge, ' '), "")] = id;
  }
  json["added_tokens"].push_back(
      {{"id", 262}, {"content", "<|end|>"}, {"special", true}, {"lstrip", true}});
  return json;
}

std::vector<std::string> pieces(Tokenizer& tokenizer, const std::string& text) {
  std::vector<Token> tokens;
  tokenizer.encode(text, true, tokens);
  std::vector<std::string> all;
  for (const Token& token : tokens) all.push_back(tokenizer.text_of(token.id));
  return all;
}

std::string random_text(int64_t words) {
  const std::vector<std::string> parts = {"a", "abc", " ",       "  ",  "\n", "'s",
                                          "é", "語",  "<|end|>", "<|e", "7"};
  std::string text;
  for (int64_t i = 0; i < words; ++i) text += parts[Random{}.below(i, std::ssize(parts))];
  return text;
}

TEST_F(Tokens, MergesGoByRankAndStayInsideWords) {
  Tokenizer tokenizer(small_tokenizer().dump(), "t.json");
  EXPECT_THAT(pieces(tokenizer, "abc abc aaa'sa   a  <|end|>"),
              testing::ElementsAre("a", "bc", " abc", " ", "aa", "a", "'", "s", "a", "  ", " a",
                                   "<|end|>"));
  EXPECT_TRUE(tokenizer.is_special(262));
}

TEST_F(Tokens, ATextThatComesInPartsGivesTheSame) {
  Tokenizer tokenizer(small_tokenizer().dump(), "t.json");
  const std::string text = random_text(100);
  const std::vector<std::string> whole = pieces(tokenizer, text);
  for (size_t cut = 0; cut < text.size(); ++cut) {
    if ((text[cut] & 0xc0) == 0x80) continue;
    std::vector<Token> first;
    std::vector<std::string> rest =
        pieces(tokenizer, text.substr(tokenizer.encode(text.substr(0, cut), false, first)));
    for (auto token = first.rbegin(); token != first.rend(); ++token)
      rest.insert(rest.begin(), tokenizer.text_of(token->id));
    ASSERT_EQ(rest, whole) << cut;
  }
}

TEST_F(Tokens, OtherKindsAreRefusedByName) {
  const auto message = [](const char* where, const Json& value) {
    Json json = small_tokenizer();
    json[Json::json_pointer(where)] = value;
    return error_from([&] { Tokenizer(json.dump(), "t.json"); }).message;
  };
  EXPECT_EQ(message("/model/type", "Unigram"), "the tokenizer is of the kind Unigram");
  EXPECT_EQ(message("/normalizer", {{"type", "NFC"}}), "the tokenizer has the normalizer NFC");
  EXPECT_EQ(message("/pre_tokenizer/type", "Metaspace"),
            "the tokenizer has the pre-tokenizer Metaspace");
  EXPECT_EQ(message("/model/merges/0", "x y"), "a merge names \"xy\", which is no token");
  EXPECT_THAT(message("/model", 3), testing::StartsWith("t.json is not a tokenizer.json"));
}

TEST_F(Tokens, EachKnowsItsFileAndByte) {
  write_file("t.json", small_tokenizer().dump());
  const std::map<std::string, std::string> texts = {{"a.txt", "\xef\xbb\xbf" + random_text(9000)},
                                                    {"b.txt", random_text(500'000)}};
  for (const auto& [name, text] : texts) write_file(name, text);
  tokenize_texts({.files = {"a.txt", "b.txt"}, .folder = "out", .tokenizer = "t.json"});
  const Tokenizer tokenizer = Tokenizer::read("t.json");
  for (const char* part : {"out/train.tokens", "out/test.tokens"}) {
    const TokenFile file(part);
    for (int64_t token = 0; token < file.size(); token += 1 + token / 20) {
      const std::vector<std::string> place = split(file.place_of(token), ' ');
      const std::string& text = texts.at(place.at(0).substr(0, 5));
      const std::string& own = tokenizer.text_of(static_cast<int64_t>(file.read(token, 1)[0]));
      size_t byte = std::stoull(place.at(2));
      if (own == "<|end|>") byte = text.find_first_not_of(" \n", byte);
      ASSERT_EQ(text.substr(byte, own.size()), own) << token;
    }
  }
}

TEST_F(Tokens, ATextThatIsNotUtf8IsRefusedWithItsLineAndLeavesNothing) {
  write_file("a.txt", std::string(1 << 20, '\n') + "a b\ncaf\xe9 au lait");
  const Error error = error_from(
      [] { tokenize_texts({.files = {"a.txt"}, .folder = "out", .tokenizer = "bytes"}); });
  EXPECT_EQ(std::pair(error.message, error.where.str()),
            std::pair(std::string("the text is not UTF-8"), std::string("a.txt:1048578")));
  EXPECT_EQ(shell("ls").out, "a.txt\n");
}

}  // namespace
}  // namespace mini
