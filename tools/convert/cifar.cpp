// The binary version of CIFAR-10 and CIFAR-100. A record is its label, after a coarse one in
// CIFAR-100, then the red, green and blue planes of 32x32 bytes.
#include <algorithm>
#include <deque>
#include <filesystem>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/mapped_file.h"
#include "core/base/text.h"
#include "tools/convert/dataset.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kImageBytes = 3 * 32 * 32;

struct Edition {
  std::vector<std::string> files;  // the test set last
  std::string names;
  int64_t label_bytes;
  int64_t label_at;
  int classes;
};

Edition find_edition(const DataOrigin& from) {
  require_exists(from.path, "folder");
  std::error_code ignored;
  const auto has = [&](const char* name) {
    return fs::exists(fs::path(from.path) / name, ignored);
  };
  if (has("train.bin")) {
    return {{"train.bin", "test.bin"},
            from.coarse ? "coarse_label_names.txt" : "fine_label_names.txt",
            2,
            from.coarse ? 0 : 1,
            from.coarse ? 20 : 100};
  }
  if (!has("data_batch_1.bin")) {
    throw Error({.code = Code::file_missing,
                 .message = from.path + " holds neither data_batch_1.bin nor train.bin",
                 .help = has("data_batch_1") || has("meta")
                             ? "this is CIFAR's Python version: download the binary one"
                             : "unpack the archive, and name the folder that comes out of it",
                 .where = {from.path}});
  }
  if (from.coarse) {
    throw Error({.code = Code::usage,
                 .message = "CIFAR-10 has no coarse labels",
                 .help = "leave out --coarse"});
  }
  Edition ten{{}, "batches.meta.txt", 1, 0, 10};
  for (int k = 1; k <= 5; ++k) ten.files.push_back(cat("data_batch_", k, ".bin"));
  ten.files.emplace_back("test_batch.bin");
  return ten;
}

void require_records(const std::string& path, std::string_view bytes, const Edition& edition) {
  const int64_t stride = edition.label_bytes + kImageBytes;
  const auto refuse = [&](const std::string& fact) {
    throw Error({.code = Code::file_corrupt,
                 .message = cat(path, ' ', fact),
                 .help = advice_for_foreign_file(bytes, "unpack or download it again"),
                 .where = {path}});
  };
  if (bytes.empty() || std::ssize(bytes) % stride != 0)
    refuse(cat("has ", counted(std::ssize(bytes), "byte"), ", and a record has ", stride));
  for (int64_t at = edition.label_at; at < std::ssize(bytes); at += stride) {
    if (const int label = static_cast<uint8_t>(bytes[at]); label >= edition.classes)
      refuse(cat("has label ", label, " in record ", at / stride, ", outside [0, ", edition.classes,
                 ')'));
  }
}

}  // namespace

Summary convert_cifar(const DataOrigin& from, const Destination& to) {
  Edition edition = find_edition(from);
  if (to.val_share) edition.files.pop_back();
  const int64_t stride = edition.label_bytes + kImageBytes;
  std::deque<MappedFile> files;
  std::vector<int64_t> starts = {0};
  for (const std::string& name : edition.files) {
    const std::string path = fs::path(from.path) / name;
    const std::string_view bytes = files.emplace_back(path, "CIFAR file").bytes();
    require_records(path, bytes, edition);
    starts.push_back(starts.back() + std::ssize(bytes) / stride);
  }
  const auto file_of = [&](int64_t i) {
    return std::upper_bound(starts.begin(), starts.end(), i) - starts.begin() - 1;
  };
  const auto record = [&](int64_t i) {
    return files[file_of(i)].bytes().substr((i - starts[file_of(i)]) * stride, stride);
  };

  Examples examples{.source = from.path,
                    .size = starts.back(),
                    .val_source = from.path,
                    .provenance = {{.rgb = !from.bgr}}};
  if (!to.val_share) {
    examples.held_out = std::ssize(files.back().bytes()) / stride;
    examples.notes.push_back("The validation set is " + edition.files.back());
  }
  if (!from.bgr)
    examples.notes.push_back(
        "The channels are RGB, as in Caffe's CIFAR; --bgr gives the order of decoded images");
  std::error_code ignored;
  if (const fs::path names = fs::path(from.path) / edition.names; fs::exists(names, ignored))
    examples.classes = read_classes(names);
  examples.name = [&](int64_t i) {
    return cat(edition.files[file_of(i)], ':', i - starts[file_of(i)]);
  };
  examples.label = [&](int64_t i) -> float {
    return static_cast<uint8_t>(record(i)[edition.label_at]);
  };
  examples.read = [&](int64_t i) {
    const std::string_view pixels = record(i).substr(edition.label_bytes);
    Example example{
        {.shape = {3, 32, 32}, .bytes = std::vector<uint8_t>(pixels.begin(), pixels.end())}};
    if (from.bgr) example.record.reverse_channels();
    return example;
  };
  return write_dataset(examples, to);
}

}  // namespace mini
