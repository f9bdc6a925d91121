// A sequence of token ids, which knows where in the texts each came from. docs/file-formats.md
// describes NAME.tokens and NAME.places. Beside them lie tokenizer.json and texts.json.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/base/descriptor.h"
#include "core/formats/file_stamp.h"

namespace mini {

class Tokenizer;

// Places count bytes through all the texts, one after the other.
struct TextFile {
  std::string name;
  int64_t bytes = 0;
};

void write_list_of_texts(const std::string& folder, const std::vector<TextFile>& texts);

class TokenWriter {
 public:
  TokenWriter(const std::string& stem, int64_t vocabulary);

  void add(int32_t id, int64_t place, int64_t length);
  int64_t finish();  // gives the number of tokens

 private:
  void flush();

  std::string stem_;
  Descriptor ids_file_, places_file_;
  uint32_t id_bytes_;
  std::string ids_, places_;
  int64_t count_ = 0;
  int64_t expected_place_ = -1;
};

class TokenFile {
 public:
  explicit TokenFile(std::string path);

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }
  std::vector<float> read(int64_t first, int64_t count) const;

  // "book.txt, byte 1234", or the token's number if the files beside it do not tell.
  std::string place_of(int64_t token) const;

 private:
  std::string path_;
  Descriptor file_;
  FileStamp stamp_;
  uint32_t id_bytes_ = 0;
  int64_t size_ = 0;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Tokenizer> tokenizer_;  // read for the first place
};

}  // namespace mini
