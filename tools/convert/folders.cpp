// A folder for each class.
#include <algorithm>
#include <filesystem>
#include <map>

#include "core/base/files.h"
#include "core/base/text.h"
#include "tools/convert/dataset.h"
#include "tools/convert/image_files.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

struct Found {
  std::string path;  // from the source
  std::string folder;
  float label = 0;
};

// Folders named train and val would otherwise become two classes.
void require_classes(const std::string& source, const std::vector<std::string>& names) {
  if (names.empty()) {
    refuse_file(
        source, source + " holds no folder",
        "put the images of each class in a folder of its name, or label them with mini_data list");
  }
  const auto starting = [&](std::string_view start) {
    return std::find_if(names.begin(), names.end(), [&](const std::string& name) {
      return lower_case(name).starts_with(start);
    });
  };
  const auto train = starting("train");
  const auto val = starting("val") != names.end() ? starting("val") : starting("test");
  if (train == names.end() || val == names.end() ||
      ImageFinder().folders_in(fs::path(source) / *train).empty()) {
    return;
  }
  refuse_file(
      source,
      cat(source, " holds the parts of a dataset, ", *train, " and ", *val, ", and not classes"),
      cat("give ", (fs::path(source) / *train).string(), " as the source, with --val ",
          (fs::path(source) / *val).string()));
}

}  // namespace

Summary convert_folders(const DataOrigin& from, const Destination& to) {
  ImageFinder finder;
  Examples examples{
      .source = from.path, .val_source = from.val, .provenance = {from.decoding, true}};
  std::vector<Found> files;
  std::map<std::string, int64_t> uses;
  for (const std::string& source : {from.path, from.val}) {
    if (source.empty()) continue;
    examples.held_out = 0;
    const std::vector<std::string> names = finder.folders_in(source);
    require_classes(source, names);
    for (const std::string& name : names) {
      const std::string folder = fs::path(source) / name;
      const std::vector<std::string> images = finder.images_in(folder);
      if (images.empty())
        refuse_file(folder, folder + " holds no image", "add some, or remove the folder");
      uses[name] += std::ssize(images);
      examples.held_out += std::ssize(images);
      for (const std::string& image : images) files.push_back({cat(name, '/', image), name});
    }
  }
  if (from.val.empty()) examples.held_out = 0;
  const int64_t training = std::ssize(files) - examples.held_out;

  examples.notes = finder.notes();
  const std::map<std::string, std::string> spellings = usual_spellings(uses, examples.notes);
  std::map<std::string, float> labels;
  for (int64_t i = 0; i < training; ++i) labels[spellings.at(files[i].folder)];
  for (const auto& entry : labels) examples.classes.push_back(entry.first);
  sort_class_names(examples.classes);
  for (size_t k = 0; k < labels.size(); ++k) labels[examples.classes[k]] = static_cast<float>(k);
  for (Found& file : files) {
    const auto label = labels.find(spellings.at(file.folder));
    if (label == labels.end()) {
      refuse_file(fs::path(from.val) / file.folder,
                  cat("the class ", file.folder, " is in ", from.val, " and not in ", from.path),
                  suggest(file.folder, examples.classes, "give both the same folders"));
    }
    file.label = label->second;
  }

  examples.size = std::ssize(files);
  examples.name = [&](int64_t i) { return files[i].path; };
  examples.label = [&](int64_t i) { return files[i].label; };
  examples.read = [&](int64_t i) {
    const fs::path path = fs::path(i < training ? from.path : from.val) / files[i].path;
    return Example{Planes::of(from.decoding.resized(from.decoding.read(path)))};
  };
  return write_dataset(examples, to);
}

}  // namespace mini
