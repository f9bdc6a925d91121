// Images and their masks, in two folders, matched by name.
#include <algorithm>
#include <filesystem>
#include <map>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/formats/codecs.h"
#include "tools/convert/dataset.h"
#include "tools/convert/image_files.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

using Files = std::map<std::string, std::string>;  // by the path without its extension

[[noreturn]] void refuse(Code code, const std::string& file, const std::string& message,
                         const std::string& help) {
  throw Error({.code = code, .message = message, .help = help, .where = {file}});
}

// In one folder with the masks, the images are the files that lack the masks' suffix.
Files find_files(ImageFinder& finder, const DataOrigin& from, bool masks) {
  const std::string& folder = masks ? from.labels : from.path;
  std::error_code ignored;
  const bool shared = fs::equivalent(from.path, from.labels, ignored);
  Files files;
  for (const std::string& path : finder.images_in(folder)) {
    std::string stem = fs::path(path).replace_extension();
    const bool suffixed = stem.ends_with(from.mask_suffix);
    if (masks ? !suffixed : shared && suffixed) continue;
    if (masks) stem.resize(stem.size() - from.mask_suffix.size());
    if (const auto [other, fresh] = files.emplace(stem, path); !fresh) {
      refuse(Code::file_corrupt, folder,
             cat(other->second, " and ", path, " in ", folder, " differ only in their extension"),
             "remove or rename one");
    }
  }
  if (!files.empty()) return files;
  refuse(Code::file_corrupt, folder, cat(folder, " holds no ", masks ? "mask" : "image"),
         shared || !from.mask_suffix.empty()
             ? "--mask-suffix must be what a mask's name adds to its image's, such as _mask"
             : "check that this is the folder you meant");
}

// Drops the files that have no partner.
void match(Files& files, const Files& partners, const std::string& folder, const char* partner,
           bool may_drop, Summary& notes) {
  const auto is_alone = [&](const auto& entry) { return !partners.contains(entry.first); };
  const auto first = std::find_if(files.begin(), files.end(), is_alone);
  if (first == files.end()) return;
  const std::string path = fs::path(folder) / first->second;
  const auto others = static_cast<int64_t>(std::erase_if(files, is_alone)) - 1;
  const std::string fact =
      cat(path, others > 0 ? cat(" and ", others, " more have no ") : " has no ", partner);
  if (!may_drop || files.empty()) {
    refuse(Code::file_missing, path, fact,
           "a mask has its image's name, with --mask-suffix before the extension\n"
           "--skip-bad leaves out such files");
  }
  notes.push_back("Skipped: " + fact);
}

Mask read_mask(const std::string& path) {
  try {
    return decode_mask(read_file(path, "mask"));
  } catch (Error& error) {
    error.code = Code::record_invalid;
    error.where = {path};
    throw;
  }
}

// Each pixel takes the class that lies under its centre.
Planes nearest_resized(const Mask& mask, int64_t height, int64_t width, bool floats) {
  Planes planes{.shape = {1, height, width}};
  for (int64_t y = 0; y < height; ++y) {
    const uint16_t* row = &mask.values[nearest_pixel(y, mask.height, height) * mask.width];
    for (int64_t x = 0; x < width; ++x) {
      const uint16_t value = row[nearest_pixel(x, mask.width, width)];
      floats ? planes.floats.push_back(value) : planes.bytes.push_back(static_cast<uint8_t>(value));
    }
  }
  return planes;
}

Example read_pair(const std::string& image_path, const std::string& mask_path,
                  const Decoding& decoding, bool deep) {
  Image image = decoding.read(image_path);
  const Mask mask = read_mask(mask_path);
  if (mask.height != image.height || mask.width != image.width) {
    const bool turned = mask.height == image.width && mask.width == image.height;
    refuse(Code::record_invalid, mask_path,
           cat("the mask is ", mask.height, 'x', mask.width, ", and its image ", image.height, 'x',
               image.width),
           turned ? "an image is turned as its EXIF tag says: turn the mask too, or remove the tag"
                  : "give both one size, and scale a mask only by its nearest pixels");
  }
  const uint16_t highest = *std::max_element(mask.values.begin(), mask.values.end());
  if (highest > UINT8_MAX && !deep) {
    refuse(Code::record_invalid, mask_path,
           cat("the mask holds class ", highest, ", and the first mask has only 8 bits"),
           "save all masks with 16 bits");
  }
  Example example{Planes::of(decoding.resized(std::move(image)))};
  example.labels = nearest_resized(mask, example.record.shape[1], example.record.shape[2], deep);
  return example;
}

// All of a dataset's records hold bytes, or all hold floats.
bool is_deep(const std::string& mask_path) {
  try {
    return read_mask(mask_path).deep;
  } catch (const Error&) {
    return false;  // it is reported in its turn
  }
}

}  // namespace

Summary convert_pairs(const DataOrigin& from, const Destination& to) {
  ImageFinder finder;
  Files images = find_files(finder, from, false);
  Files masks = find_files(finder, from, true);
  Examples examples{.source = from.path,
                    .classes = read_classes(from.classes),
                    .masks = true,
                    .provenance = {from.decoding, true},
                    .notes = finder.notes()};
  match(images, masks, from.path, "mask", to.skip_bad, examples.notes);
  match(masks, images, from.labels, "image", to.skip_bad, examples.notes);
  std::vector<std::pair<std::string, std::string>> pairs;
  for (auto& [stem, image] : images) pairs.emplace_back(std::move(image), std::move(masks[stem]));

  const bool deep = is_deep(fs::path(from.labels) / pairs[0].second);
  examples.size = std::ssize(pairs);
  examples.name = [&](int64_t i) { return pairs[i].first; };
  examples.read = [&](int64_t i) {
    return read_pair(fs::path(from.path) / pairs[i].first, fs::path(from.labels) / pairs[i].second,
                     from.decoding, deep);
  };
  return write_dataset(examples, to);
}

}  // namespace mini
