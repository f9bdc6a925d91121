#include "tools/convert/image_files.h"

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/formats/codecs.h"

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
  return has_image_extension(entry.path().string()) ||
         image_format(start_of_file(entry.path(), 32)) != ImageFormat::none;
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

std::map<std::string, std::string> usual_spellings(const std::map<std::string, int64_t>& uses,
                                                   Summary& notes) {
  std::map<std::string, std::string> commonest;
  for (const auto& [name, count] : uses) {
    std::string& best = commonest.try_emplace(folded_name(name), name).first->second;
    if (count >= uses.at(best)) best = name;
  }
  std::map<std::string, std::string> spellings;
  std::vector<std::string> merged;
  for (const auto& [name, count] : uses) {
    const std::string& usual = spellings[name] = commonest[folded_name(name)];
    if (usual != name) merged.push_back(cat(name, " as ", usual));
  }
  if (!merged.empty())
    notes.push_back("Classes that differ only in letter case are one: " + abridged(merged));
  return spellings;
}

}  // namespace mini
