// A folder for each class.
#include <algorithm>
#include <filesystem>
#include <map>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/convert/dataset.h"
#include "core/convert/image_files.h"
#include "core/data/table_layout.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

struct Found {
  std::string path;  // from the source
  float label;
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
  Examples examples{.source = from.path, .classes = finder.folders_in(from.path)};
  require_classes(from.path, examples.classes);
  std::map<std::string, float> labels;
  for (const std::string& name : examples.classes) labels.emplace(name, labels.size());

  std::vector<Found> files;
  const auto add_classes = [&](const fs::path& source, const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      const std::string folder = source / name;
      if (!labels.contains(name)) {
        refuse_file(folder, cat("the class ", name, " is in ", from.val, " and not in ", from.path),
                    suggest(name, examples.classes, "give both the same folders"));
      }
      const std::vector<std::string> images = finder.images_in(folder);
      if (images.empty())
        refuse_file(folder, folder + " holds no image", "add some, or remove the folder");
      for (const std::string& image : images)
        files.push_back({cat(name, '/', image), labels[name]});
    }
  };
  add_classes(from.path, examples.classes);
  const int64_t training = std::ssize(files);
  if (!from.val.empty()) {
    const std::vector<std::string> names = finder.folders_in(from.val);
    require_classes(from.val, names);
    add_classes(from.val, names);
  }

  examples.size = std::ssize(files);
  examples.held_out = examples.size - training;
  examples.val_source = from.val;
  examples.notes = finder.notes();
  examples.name = [&](int64_t i) { return files[i].path; };
  examples.label = [&](int64_t i) { return files[i].label; };
  examples.read = [&](int64_t i) {
    const fs::path path = fs::path(i < training ? from.path : from.val) / files[i].path;
    return Example{at_wanted_size(read_image(path, from.decoding), from.decoding)};
  };
  return write_dataset(examples, to);
}

}  // namespace mini
