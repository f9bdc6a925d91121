// A text file with a path and a label on each line.
#include <charconv>
#include <filesystem>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/image_source.h"
#include "core/data/list_file.h"

namespace mini {
namespace {

class ListReader : public ImageReader {
 public:
  explicit ListReader(ImageList list) : list_(std::move(list)) {
    for (const ListLine& line : read_list(list_.path, "image list"))
      entries_.push_back(parse(line));
    // The first image tells whether paths count from the working directory or from the list.
    const std::string first = list_.root_folder + entries_[0].path;
    if (resolve_path(first, list_.path) != first)
      folder_ = std::filesystem::path(list_.path).parent_path();
  }

  std::string name() const override { return list_.path; }
  int64_t size() const override { return std::ssize(entries_); }
  std::string key(int64_t i) const override { return entries_[i].path; }

  Image read(int64_t i) const override {
    const Entry& entry = entries_[i];
    try {
      Image image = decode_image(
          read_file((folder_ / (list_.root_folder + entry.path)).string(), "image"), list_.colour);
      if (list_.height > 0) image = resize_image(image, list_.height, list_.width);
      image.label = entry.label;
      return image;
    } catch (Error& error) {
      if (error.code == Code::file_missing && !list_.root_folder.empty() &&
          !list_.root_folder.ends_with('/')) {
        error.help = "root_folder is put before each path as it is: end it with a /";
      }
      error.code = Code::record_invalid;
      error.where = {};
      error.because = cat("it is listed at ", list_.path, ':', entry.line);
      throw;
    }
  }

 private:
  struct Entry {
    std::string path;
    float label = 0;
    int line = 0;
  };

  Entry parse(const ListLine& line) const {
    const std::string& text = line.text;
    const size_t gap = text.find_last_of(" \t");
    Entry entry{.line = line.number};
    const char* end = text.data() + text.size();
    const auto [stop, status] = std::from_chars(text.data() + gap + 1, end, entry.label);
    if (gap == std::string::npos || stop != end || status != std::errc{}) {
      const bool csv = text.find_first_of(",;") != std::string::npos;
      throw Error({.code = Code::config_syntax,
                   .message = cat("the line \"", text.substr(0, 80),
                                  "\" does not end in a space and a label"),
                   .help = csv ? "separate the path from the label with a space or a tab, and "
                                 "remove any header row"
                               : "write each line as `path label`, with a number for the label and "
                                 "no header row",
                   .where = {list_.path, line.number}});
    }
    entry.path = unquoted(text.substr(0, text.find_last_not_of(" \t", gap) + 1));
    return entry;
  }

  ImageList list_;
  std::filesystem::path folder_;
  std::vector<Entry> entries_;
};

}  // namespace

std::unique_ptr<ImageReader> read_listed_images(const ImageList& list) {
  return std::make_unique<ListReader>(list);
}

}  // namespace mini
