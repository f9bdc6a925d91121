// Reading and writing tokenizer.json.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/formats/tokenizer.h"

namespace mini {
namespace {

using Json = nlohmann::json;

// The file spells each byte as a visible letter: itself if it is one, and else the next from 256
// on.
std::u32string letters_of_bytes() {
  std::u32string letters;
  for (char32_t byte = 0, spare = 256; byte < 256; ++byte)
    letters += (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++;
  return letters;
}

// How GPT-2 cuts text into words. Its white space is Unicode's, which PCRE2's \s is not quite.
std::string usual_words() {
  const std::string space = R"(\t-\r\x{85}\p{Z})";
  return cat(R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\p{L}\p{N})", space, "]+)|[", space,
             "]+(?![^", space, "])|[", space, "]+");
}

bool is_set(const Json& block, const char* key) {
  const auto found = block.find(key);
  return found != block.end() && !found->is_null() && *found != false && *found != 0 &&
         !(found->is_string() && found->get<std::string>().empty());
}

}  // namespace

class TokenizerReader {
 public:
  explicit TokenizerReader(Tokenizer& made) : t_(made) {
    for (const char32_t letter : letters_of_bytes())
      bytes_.emplace(letter, static_cast<char>(bytes_.size()));
  }

  void read(const Json& json) {
    const Json& model = json.at("model");
    const std::string kind =
        model.value("type", model.contains("merges") ? "BPE" : "WordPiece or Unigram");
    if (kind != "BPE") refuse("is of the kind " + kind);
    for (const char* option :
         {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback"}) {
      if (is_set(model, option)) refuse(cat("has ", option));
    }
    if (is_set(json, "normalizer"))
      refuse("has the normalizer " + json.at("normalizer").value("type", ""));
    if (is_set(json, "pre_tokenizer")) read_splits(json.at("pre_tokenizer"), true);
    if (!has_bytes_) refuse("has no ByteLevel pre-tokenizer");
    const Json none = Json::array();
    const Json& added = json.contains("added_tokens") ? json.at("added_tokens") : none;
    most_ids_ = 2 * (model.at("vocab").size() + added.size()) + 1024;
    read_model(model);
    read_added(added);
  }

 private:
  [[noreturn]] void refuse(const std::string& what) const {
    throw Error({.code = Code::config_invalid,
                 .message = "the tokenizer " + what,
                 .help =
                     "minitrain reads byte-level BPE with no normalizer, such as GPT-2's; tokenize "
                     "with another program, and give the ids through HDF5Data or Python",
                 .where = {t_.path_}});
  }

  void read_splits(const Json& step, bool outermost) {
    const std::string kind = step.at("type");
    if (has_bytes_) refuse("has a pre-tokenizer after ByteLevel");
    if (kind == "Sequence" && outermost) {
      for (const Json& inner : step.at("pretokenizers")) read_splits(inner, false);
    } else if (kind == "Digits") {
      t_.splits_.emplace_back(is_set(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)",
                              t_.path_);
    } else if (kind == "Split" && step.at("behavior") == "Isolated" &&
               step.at("pattern").contains("Regex")) {
      t_.splits_.emplace_back(step.at("pattern").at("Regex"), t_.path_);
    } else if (kind == "ByteLevel") {
      if (is_set(step, "add_prefix_space")) refuse("has add_prefix_space");
      if (step.value("use_regex", true)) t_.splits_.emplace_back(usual_words(), t_.path_);
      has_bytes_ = true;
    } else {
      refuse("has the pre-tokenizer " + kind);
    }
  }

  std::string bytes_of(const std::string& spelt) const {
    std::string bytes;
    for (const char32_t letter : code_points(spelt)) {
      if (!bytes_.contains(letter)) return spelt;
      bytes += bytes_.at(letter);
    }
    return bytes;
  }

  int32_t name(const Json& number, std::string text) {
    const uint64_t id = number.is_number_unsigned() ? number.get<uint64_t>() : UINT64_MAX;
    if (id >= std::min<uint64_t>(most_ids_, kLargestLabel) || text.empty())
      refuse_file(t_.path_, "a token is empty, or has an id far beyond the number of tokens",
                  "download the file again");
    if (id >= t_.texts_.size()) t_.texts_.resize(id + 1);
    t_.texts_[id] = std::move(text);
    return static_cast<int32_t>(id);
  }

  void read_model(const Json& model) {
    t_.whole_words_ = is_set(model, "ignore_merges");
    for (const auto& [spelt, number] : model.at("vocab").get_ref<const Json::object_t&>())
      t_.ids_[bytes_of(spelt)] = name(number, bytes_of(spelt));
    const auto id_of = [&](const std::string& spelt) -> uint64_t {
      const auto found = t_.ids_.find(bytes_of(spelt));
      if (found != t_.ids_.end()) return found->second;
      refuse_file(t_.path_, cat("a merge names \"", spelt, "\", which is no token"),
                  "download the file again");
    };
    int32_t rank = 0;
    for (const Json& merge : model.at("merges")) {
      const std::vector<std::string> two = merge.is_string()
                                               ? split(merge.get<std::string>(), ' ')
                                               : merge.get<std::vector<std::string>>();
      if (two.size() != 2)
        refuse_file(t_.path_, "a merge is not of two tokens", "download the file again");
      t_.merges_[id_of(two[0]) << 32 | id_of(two[1])] = {
          rank++, static_cast<int32_t>(id_of(two[0] + two[1]))};
    }
  }

  void read_added(const Json& added) {
    std::multimap<size_t, std::string, std::greater<>> by_length;
    for (const Json& token : added) {
      const std::string text = token.at("content");
      if (is_set(token, "single_word")) refuse("has an added token with single_word");
      t_.added_[text] = {name(token.at("id"), text), is_set(token, "special")};
      t_.longest_added_ = std::max(t_.longest_added_, text.size());
      by_length.emplace(text.size(),
                        cat(is_set(token, "lstrip") ? R"(\s*)" : "", Pattern::literal(text),
                            is_set(token, "rstrip") ? R"(\s*)" : ""));
    }
    std::vector<std::string> choices;
    for (const auto& entry : by_length) choices.push_back(entry.second);
    if (!choices.empty()) t_.finds_added_ = std::make_unique<Pattern>(join(choices, "|"), t_.path_);
  }

  Tokenizer& t_;
  std::map<char32_t, char> bytes_;
  bool has_bytes_ = false;
  size_t most_ids_ = 0;
};

Tokenizer::Tokenizer(const std::string& json, const std::string& path) : path_(path) {
  try {
    // Copying and comparing JSON recurse, so its depth is bounded as it is read.
    const auto shallow = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      if (depth > kDeepestNesting)
        refuse_file(path, "the tokenizer is nested too deeply",
                    "check that this is the file you meant");
      return true;
    };
    TokenizerReader(*this).read(Json::parse(json, shallow));
  } catch (const Json::exception& problem) {
    if (!json.starts_with('{')) refuse_if_foreign(path, json, "tokenizer");
    refuse_file(path, cat(path, " is not a tokenizer.json: ", problem.what()),
                "give the file of that name from a model's folder");
  }
}

Tokenizer Tokenizer::read(const std::string& path) { return {read_text(path, "tokenizer"), path}; }

std::string Tokenizer::json_for_bytes() {
  Json vocabulary = Json::object();
  for (const char32_t letter : letters_of_bytes()) {
    const size_t id = vocabulary.size();
    vocabulary[as_utf8({&letter, 1})] = id;
  }
  const Json bytes = {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}};
  return Json{{"version", "1.0"},
              {"added_tokens", Json::array()},
              {"pre_tokenizer", bytes},
              {"decoder", bytes},
              {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}}
             .dump() +
         '\n';
}

}  // namespace mini
