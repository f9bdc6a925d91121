#include "core/formats/token_file.h"

#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/formats/tokenizer.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

struct Header {
  std::array<char, 8> mark = {'m', 'i', 'n', 'i', 't', 'o', 'k', 's'};
  uint32_t version = 1;
  uint32_t id_bytes = 0;
};

// The tokens up to the next anchor follow each other without a gap.
struct Anchor {
  int64_t token = 0;
  int64_t place = 0;
};

constexpr int64_t kMostBetweenAnchors = 4096;

template <class T>
void append(std::string& bytes, const T& value, size_t size = sizeof(T)) {
  bytes.append(reinterpret_cast<const char*>(&value), size);
}

[[noreturn]] void fail_write(const std::string& path) {
  throw Error({.code = Code::io_error,
               .message = cat("cannot write ", path, ": ", std::strerror(errno)),
               .help = "free some space, or choose another folder",
               .where = {path}});
}

Anchor anchor_before(const std::string& path, int64_t token) {
  const Descriptor file(path, O_RDONLY);
  Anchor found{-1};
  for (int64_t low = 0, high = FileStamp::of(file).bytes / int64_t{sizeof(Anchor)}; low < high;) {
    const int64_t middle = (low + high) / 2;
    Anchor anchor;
    if (!file.read_at(middle * int64_t{sizeof(Anchor)}, &anchor, sizeof(anchor))) break;
    if (anchor.token <= token) found = anchor;
    anchor.token <= token ? low = middle + 1 : high = middle;
  }
  return found;
}

}  // namespace

void write_list_of_texts(const std::string& folder, const std::vector<TextFile>& texts) {
  nlohmann::json json = {{"version", 1}};
  for (const TextFile& text : texts)
    json["texts"].push_back({{"name", text.name}, {"bytes", text.bytes}});
  write_file(folder + "/texts.json",
             json.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

TokenWriter::TokenWriter(const std::string& stem, int64_t vocabulary)
    : stem_(stem),
      ids_file_(stem + ".tokens", O_WRONLY | O_CREAT | O_EXCL),
      places_file_(stem + ".places", O_WRONLY | O_CREAT | O_EXCL),
      id_bytes_(vocabulary > 65536 ? 4 : 2) {
  if (ids_file_ < 0 || places_file_ < 0) fail_write(stem + ".tokens");
  append(ids_, Header{.id_bytes = id_bytes_});
}

void TokenWriter::add(int32_t id, int64_t place, int64_t length) {
  if (place != expected_place_ || count_ % kMostBetweenAnchors == 0)
    append(places_, Anchor{count_, place});
  append(ids_, id, id_bytes_);
  expected_place_ = place + length;
  if (++count_ % (1 << 18) == 0) flush();
}

void TokenWriter::flush() {
  if (!ids_file_.write_all(std::exchange(ids_, {})) ||
      !places_file_.write_all(std::exchange(places_, {})))
    fail_write(stem_ + ".tokens");
}

int64_t TokenWriter::finish() {
  flush();
  if (fsync(ids_file_) != 0 || fsync(places_file_) != 0) fail_write(stem_ + ".tokens");
  return count_;
}

TokenFile::TokenFile(std::string path)
    : path_(std::move(path)), file_(path_, O_RDONLY | O_NONBLOCK), stamp_(FileStamp::of(file_)) {
  require_exists(path_, "token file", "mini_data text --tokenizer makes one");
  Header header;
  if (!file_.read_at(0, &header, sizeof(header)) || header.mark != Header().mark) {
    refuse_if_foreign(path_, start_of_file(path_, 4096), "token file");
    refuse_file(path_, path_ + " is not a token file",
                "name the train.tokens or test.tokens that mini_data text --tokenizer has made");
  }
  if (header.version != Header().version)
    refuse_file(path_, cat(path_, " has version ", header.version, ", and this minitrain reads 1"),
                "update minitrain");
  id_bytes_ = header.id_bytes;
  const int64_t bytes = stamp_.bytes - int64_t{sizeof(header)};
  if ((id_bytes_ != 2 && id_bytes_ != 4) || bytes % id_bytes_ != 0)
    refuse_file(path_, path_ + " is damaged or cut short", "copy it or make it again");
  size_ = bytes / id_bytes_;
}

std::vector<float> TokenFile::read(int64_t first, int64_t count) const {
  std::vector<char> bytes(count * id_bytes_);
  const bool whole =
      file_.read_at(int64_t{sizeof(Header)} + first * id_bytes_, bytes.data(), std::ssize(bytes));
  stamp_.require_same(FileStamp::of(file_), path_);
  if (!whole) refuse_file(path_, "cannot read " + path_, "check the disk");
  std::vector<float> ids(count);
  for (int64_t i = 0; i < count; ++i) {
    uint32_t id = 0;
    std::memcpy(&id, &bytes[i * id_bytes_], id_bytes_);
    ids[i] = static_cast<float>(id);
  }
  return ids;
}

std::string TokenFile::place_of(int64_t token) const {
  const fs::path folder = fs::path(path_).parent_path();
  auto [first, place] = anchor_before(fs::path(path_).replace_extension(".places"), token);
  try {
    if (first >= 0 && token - first < kMostBetweenAnchors && place >= 0 && place < INT64_MAX / 2) {
      const std::lock_guard lock(mutex_);
      if (!tokenizer_)
        tokenizer_ = std::make_shared<Tokenizer>(Tokenizer::read(folder / "tokenizer.json"));
      for (const float id : read(first, token - first))
        place += std::ssize(tokenizer_->text_of(static_cast<int64_t>(id)));
      const auto list = nlohmann::json::parse(read_file(folder / "texts.json", "list of texts"));
      for (const auto& text : list.at("texts")) {
        const auto bytes = text.at("bytes").get<int64_t>();
        if (place < bytes) return cat(text.at("name").get<std::string>(), ", byte ", place);
        place -= std::max<int64_t>(bytes, 0);
      }
    }
  } catch (const std::exception&) {  // this serves another error, which must not be lost
  }
  return cat("token ", token);
}

}  // namespace mini
