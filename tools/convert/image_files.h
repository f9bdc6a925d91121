// Finding the images in a folder, and reading one at the size that was asked for.
#pragma once

#include <map>

#include "tools/convert/converters.h"
#include "tools/convert/planes.h"

namespace mini {

// Passes over hidden files and what file managers leave behind, and counts other strays.
class ImageFinder {
 public:
  std::vector<std::string> folders_in(const std::string& folder);  // their names, sorted

  // At any depth, as sorted paths from `folder`. An image of a format that we cannot decode is
  // among them, so that it is refused and not lost.
  std::vector<std::string> images_in(const std::string& folder);

  Summary notes() const;

 private:
  void collect(const std::string& folder, const std::string& prefix,
               std::vector<std::string>& above, std::vector<std::string>& found);
  void ignore(const std::string& path);

  int64_t ignored_ = 0;
  std::string example_;
};

// For each name of a class, given with its count of uses, the commonest that differs from it only
// in letter case. Single letters stay apart, since a and A are two classes of handwriting.
std::map<std::string, std::string> usual_spellings(const std::map<std::string, int64_t>& uses,
                                                   Summary& notes);

// Numbers by their value, before other names by their bytes.
void sort_class_names(std::vector<std::string>& names);

}  // namespace mini
