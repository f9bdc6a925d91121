#include "core/convert/image_files.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <tuple>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/codecs.h"
#include "core/data/table_layout.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

bool is_one_of(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), lower_case(word)) != words.end();
}

bool is_litter(const std::string& name) {
  return name.starts_with('.') ||
         is_one_of(name, {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "icon\r"});
}

bool is_image(const fs::directory_entry& entry) {
  std::error_code ignored;
  if (entry.is_other(ignored)) return false;  // opening a pipe would wait for ever
  if (is_one_of(entry.path().extension(), {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff",
                                           ".webp", ".heic", ".avif", ".ppm", ".pgm"})) {
    return true;
  }
  std::string start(4, '\0');
  std::ifstream(entry.path(), std::ios::binary).read(start.data(), std::ssize(start));
  return is_jpeg(start) || is_png(start);
}

template <class Visit>
void for_each_entry(const std::string& folder, const Visit& visit) {
  require_exists(folder, "folder");
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    std::error_code ignored;
    const std::string name = it->path().filename();
    if (!is_litter(name)) visit(*it, name, it->is_directory(ignored));
  }
  if (!error) return;
  const bool file = error == std::errc::not_a_directory;
  throw Error(
      {.code = file ? Code::file_corrupt : Code::io_error,
       .message = cat("cannot read the folder ", folder, ": ", error.message()),
       .help = file ? "name a folder: unpack an archive first, and give a list to mini_data list"
                    : "name a folder that you may read",
       .where = {folder}});
}

}  // namespace

std::vector<std::string> ImageFinder::folders_in(const std::string& folder) {
  std::vector<std::string> names;
  for_each_entry(folder,
                 [&](const fs::directory_entry& entry, const std::string& name, bool is_folder) {
                   is_folder ? names.push_back(name) : ignore(entry.path());
                 });
  sort_class_names(names);
  return names;
}

std::vector<std::string> ImageFinder::images_in(const std::string& folder) {
  std::vector<std::string> above;
  std::vector<std::string> found;
  collect(folder, "", above, found);
  std::sort(found.begin(), found.end());
  return found;
}

void ImageFinder::collect(const std::string& folder, const std::string& prefix,
                          std::vector<std::string>& above, std::vector<std::string>& found) {
  std::error_code ignored;
  const std::string real = fs::canonical(folder, ignored);
  if (std::find(above.begin(), above.end(), real) != above.end()) return;  // a link in a circle
  above.push_back(real);
  for_each_entry(folder,
                 [&](const fs::directory_entry& entry, const std::string& name, bool is_folder) {
                   if (is_folder)
                     return collect(entry.path(), cat(prefix, name, '/'), above, found);
                   is_image(entry) ? found.push_back(prefix + name) : ignore(entry.path());
                 });
  above.pop_back();
}

void ImageFinder::ignore(const std::string& path) {
  if (ignored_++ == 0 || path < example_) example_ = path;
}

Summary ImageFinder::notes() const {
  if (ignored_ == 0) return {};
  return {cat("Left out ", counted(ignored_, "stray file"), ignored_ > 1 ? ", such as " : ", ",
              example_)};
}

Image read_image(const std::string& path, const Decoding& decoding) {
  try {
    return decode_image(read_file(path, "image"), decoding.grey ? Colour::grey : Colour::colour);
  } catch (Error& error) {
    error.code = Code::record_invalid;
    error.where = {path};
    throw;
  }
}

Planes at_wanted_size(const Image& image, const Decoding& decoding) {
  const int64_t shorter = std::min(image.height, image.width);
  const auto wanted = [&](int64_t own, int64_t given) {
    if (decoding.short_side > 0) return (own * decoding.short_side + shorter / 2) / shorter;
    return given > 0 ? given : own;
  };
  const int64_t height = wanted(image.height, decoding.height);
  const int64_t width = wanted(image.width, decoding.width);
  if (height == image.height && width == image.width) return Planes::of(image);
  return Planes::of(resize_image(image, height, width));
}

void sort_class_names(std::vector<std::string>& names) {
  const auto rank = [](std::string_view name) {
    const bool word = name.find_first_not_of("0123456789") != std::string_view::npos;
    const std::string_view digits =
        word ? "" : name.substr(std::min(name.find_first_not_of('0'), name.size()));
    return std::tuple(word, digits.size(), digits, name);
  };
  std::sort(names.begin(), names.end(),
            [&](const std::string& a, const std::string& b) { return rank(a) < rank(b); });
}

}  // namespace mini
