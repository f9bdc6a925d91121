#include "tools/predict/pixel_files.h"

#include <algorithm>
#include <unordered_set>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/formats/codecs.h"
#include "core/formats/npy.h"
#include "tools/common/command_line.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOverlays = "overlays/";

Image scaled_mask(const Array& classes, int64_t height, int64_t width) {
  Image mask = blank_image(1, height, width);
  auto* out = samples_of<uint8_t>(mask);
  for (int64_t y = 0; y < height; ++y) {
    const float* row =
        &classes.values[nearest_pixel(y, classes.shape[1], height) * classes.shape[2]];
    for (int64_t x = 0; x < width; ++x)
      *out++ = static_cast<uint8_t>(row[nearest_pixel(x, classes.shape[2], width)]);
  }
  return mask;
}

// Class 0 is most often the background, and is left as it is.
Image overlay(const Image& image, const Image& mask, float opacity = 0.5F) {
  Image result = blank_image(3, image.height, image.width);
  auto* out = samples_of<uint8_t>(result);
  const int64_t area = image.height * image.width;
  image.visit([&](const auto* values) {
    for (int64_t i = 0; i < area; ++i) {
      const std::array<uint8_t, 3> colour = colour_of_class(mask.storage[i]);
      for (int64_t k = 0; k < 3; ++k) {
        const int64_t c = image.channels == 3 ? k : 0;
        const float value = std::clamp<float>(
            values[image.interleaved ? i * image.channels + c : c * area + i], 0, 255);
        *out++ = static_cast<uint8_t>(
            mask.storage[i] == 0 ? value
                                 : (1 - opacity) * value + opacity * static_cast<float>(colour[k]));
      }
    }
  });
  return result;
}

void write_png(const fs::path& path, const std::string& bytes) {
  std::error_code reported_by_the_write;
  fs::create_directories(path.parent_path(), reported_by_the_write);
  make_way(path, is_our_png);
  write_file(path, bytes);
}

}  // namespace

// Names are told apart by their hashes, in one letter case, as some file systems would.
PixelFiles::PixelFiles(const Predictor& predictor, fs::path folder)
    : predictor_(predictor),
      folder_(std::move(folder)),
      masks_(predictor.kind() != Predictor::Kind::maps) {
  const Pictures& pictures = predictor.pictures();
  const auto hash = [](const std::string& name) {
    return std::hash<std::string>{}(lower_case(name));
  };
  std::unordered_set<size_t> taken;
  for (int64_t i = 0; i < pictures.size(); ++i) {
    while (taken.contains(hash(name(i))) || taken.contains(hash(kOverlays + name(i))))
      numbers_[i] = std::max(numbers_[i], 1) + 1;
    taken.insert({hash(name(i)), hash(kOverlays + name(i))});
  }
  if (!numbers_.empty()) {
    const int64_t first = numbers_.begin()->first;
    log_info(cat("Images that share a name get a number after it: ", name(first), " is for ",
                 pictures.name(first)));
  }

  std::error_code unknown;
  const fs::path out = fs::weakly_canonical(folder_, unknown);
  for (int64_t i = 0; masks_ && fs::exists(out, unknown) && i < pictures.size(); ++i) {
    if (!pictures.is_file(i)) continue;
    if (taken.contains(
            hash(fs::weakly_canonical(pictures.name(i), unknown).lexically_relative(out))))
      usage_error(cat("a mask would overwrite ", pictures.name(i), ", which is one of the images"),
                  "give another --out");
  }
}

std::string PixelFiles::name(int64_t picture) const {
  const auto number = numbers_.find(picture);
  return cat(predictor_.pictures().stem(picture),
             number == numbers_.end() ? "" : cat('_', number->second), masks_ ? ".png" : ".npy");
}

void PixelFiles::draw(int64_t picture, const Image& image,
                      const std::vector<DetectedBox>& boxes) const {
  write_png(folder_ / (kOverlays + name(picture)),
            encode_png(overlay(image, frames_of(boxes, image), 1)));
}

std::vector<float> PixelFiles::write(const Predictor::Answer& answer) const {
  const std::string file = name(answer.picture);
  if (!masks_) {
    require_writable(folder_ / file);
    make_way(folder_ / file, is_our_npy);
    write_npy(folder_ / file, answer.values);
    return {};
  }
  const Image image = predictor_.pictures().original(answer.picture, false);
  const Image mask = scaled_mask(answer.values, image.height, image.width);
  write_png(folder_ / file, encode_mask(mask));
  write_png(folder_ / (kOverlays + file), encode_png(overlay(image, mask)));

  std::vector<int64_t> counts(predictor_.classes().size());
  const int64_t area = image.height * image.width;
  for (int64_t i = 0; i < area; ++i) ++counts.at(mask.storage[i]);
  std::vector<float> shares(counts.size());
  for (size_t c = 0; c < counts.size(); ++c)
    shares[c] = static_cast<float>(counts[c]) / static_cast<float>(area);
  return shares;
}

}  // namespace mini
