// The images that a command names: as files, folders, lists and datasets.
#pragma once

#include "core/data/image_source.h"

namespace mini {

class Pictures {
 public:
  explicit Pictures(const std::vector<std::string>& paths);

  int64_t size() const { return size_; }
  std::string name(int64_t i) const;  // a path, or a record's key
  std::string stem(
      int64_t i) const;  // a relative path without an extension, for what is made of it
  bool is_file(int64_t i) const { return !part_of(i).records; }
  bool has_files() const;

  // Safe from several threads. They throw what is wrong with the image.
  Image original(int64_t i, bool grey) const;  // in BGR order
  Image as_record(int64_t i, const ImageRecipe& recipe) const;

  bool may_hold_floats() const;  // judged by a sample
  void blame(int64_t i, Report& report) const;

 private:
  struct Part {
    std::string source;  // the folder, list or dataset
    bool is_folder = false;
    std::vector<std::string> files;  // of a folder: from there
    std::shared_ptr<ImageReader> records;
    int64_t first = 0;
  };

  const Part& part_of(int64_t i) const;

  std::vector<Part> parts_;
  int64_t size_ = 0;
};

}  // namespace mini
