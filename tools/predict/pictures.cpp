#include "tools/predict/pictures.h"

#include <algorithm>
#include <filesystem>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/formats/codecs.h"
#include "core/formats/image_table.h"
#include "core/health/columns.h"
#include "tools/convert/image_files.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

// Also the folder that mini_data puts its datasets in, whose refusal says which to name.
bool is_dataset(const fs::path& path) {
  std::error_code ignored;
  return std::ranges::any_of(std::array{"data.mdb", "CURRENT", "train_lmdb/data.mdb"},
                             [&](const char* file) { return fs::exists(path / file, ignored); });
}

bool is_list(const fs::path& path) {
  return std::ranges::count(split(".txt .csv .tsv .lst .list", ' '),
                            lower_case(path.extension().string())) > 0;
}

std::vector<std::string> files_in_folder(const std::string& folder) {
  ImageFinder finder;
  std::vector<std::string> files = finder.images_in(folder);
  if (files.empty())
    refuse_file(folder, folder + " holds no image", "check that this is the folder you meant");
  for (const std::string& note : finder.notes()) log_info(note);
  return files;
}

std::vector<std::string> files_in_list(const std::string& list) {
  const ImageTable table = read_image_table({.path = list, .labels = Labels::none});
  for (const std::string& note : table.notes) log_info(note);
  std::vector<std::string> files(table.rows.size());
  for (int64_t row = 0; row < std::ssize(files); ++row) files[row] = table.file(row);
  return files;
}

}  // namespace

Pictures::Pictures(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    require_exists(path, "image");
    Part part{.source = path, .first = size_};
    if (is_dataset(path)) {
      part.records = read_datums(path, Colour::as_stored);
    } else if (fs::is_directory(path)) {
      part.is_folder = true;
      part.files = files_in_folder(path);
    } else if (is_list(path)) {
      part.files = files_in_list(path);
    } else {
      part = {.files = {path}, .first = size_};
    }
    size_ += part.records ? part.records->size() : std::ssize(part.files);
    parts_.push_back(std::move(part));
  }
}

const Pictures::Part& Pictures::part_of(int64_t i) const {
  return *std::prev(std::ranges::upper_bound(parts_, i, {}, &Part::first));
}

bool Pictures::has_files() const {
  return std::ranges::any_of(parts_, [](const Part& part) { return !part.records; });
}

std::string Pictures::name(int64_t i) const {
  const Part& part = part_of(i);
  if (part.records) return part.records->key(i - part.first);
  const std::string& file = part.files[i - part.first];
  return part.is_folder ? (fs::path(part.source) / file).string() : file;
}

std::string Pictures::stem(int64_t i) const {
  const Part& part = part_of(i);
  if (part.is_folder) return fs::path(part.files[i - part.first]).replace_extension();
  std::string stem =
      part.records ? health::name_in_key(name(i)) : fs::path(name(i)).stem().string();
  const bool usable = std::ranges::none_of(stem, [](unsigned char c) { return c < ' '; });
  return usable && !stem.empty() && stem.size() < 200 ? stem : std::to_string(i);
}

Image Pictures::original(int64_t i, bool grey) const {
  const Part& part = part_of(i);
  if (!part.records) return Decoding{.grey = grey}.read(name(i));
  Image image = part.records->read(i - part.first);
  return part.records->provenance.decoding.rgb ? with_channels_reversed(image) : std::move(image);
}

// A record has been through the converter already. Unless that made it from a file, its channels
// are in the order of the training set's.
Image Pictures::as_record(int64_t i, const ImageRecipe& recipe) const {
  const Part& part = part_of(i);
  if (!part.records) return recipe.as_record(original(i, recipe.decoding.grey));
  const Provenance& known = part.records->provenance;
  ImageRecipe rest = recipe;
  rest.decoding.jpeg_quality = 0;
  rest.decoding.rgb =
      known.from_files ? recipe.decoding.rgb : recipe.transform.rgb && !known.decoding.rgb;
  Image image = part.records->read(i - part.first);
  if (image.channels == recipe.usual[0]) return rest.as_record(std::move(image));
  throw Error({.code = Code::record_invalid,
               .message = cat("the record has ", counted(image.channels, "channel"),
                              ", and the net takes ", recipe.usual[0]),
               .help = "give the image files, or make the dataset as the training set was made"});
}

bool Pictures::may_hold_floats() const {
  const int64_t sample = std::min<int64_t>(size_, 4096);
  for (int64_t k = 0; k < sample; ++k) {
    const int64_t i = k * size_ / sample;
    const std::string file = lower_case(name(i));
    if (is_file(i) && !file.ends_with(".jpg") && !file.ends_with(".jpeg") &&
        may_have_16_bits(name(i)))
      return true;
  }
  return std::ranges::any_of(parts_, [](const Part& part) {
    try {
      return part.records && part.records->read(0).floats;
    } catch (const Error&) {  // it is reported in its turn
      return false;
    }
  });
}

void Pictures::blame(int64_t i, Report& report) const {
  report.source = is_file(i) ? "" : part_of(i).source;
  report.record = is_file(i) ? "" : name(i);
  if (is_file(i) && report.layer.empty()) report.where = {name(i)};
  if (is_file(i) && !report.layer.empty()) report.because = "the image is " + name(i);
}

}  // namespace mini
