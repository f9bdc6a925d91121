// The ImageData layer's images: a text file with a path and a label on each line.
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/part_reader.h"
#include "core/formats/codecs.h"
#include "core/formats/image_table.h"

namespace mini {
namespace {

class ListReader : public PartReader {
 public:
  explicit ListReader(ImageList list)
      : list_(std::move(list)), table_(read_image_table({list_.path, list_.root_folder})) {
    for (const std::string& note : table_.notes) log_info(note);
    provenance = {.decoding = {list_.height, list_.width}, .from_files = true};
    constexpr int64_t kMostLookedAt = 4096;
    for (int64_t k = 0, count = std::min(kMostLookedAt, std::ssize(table_.rows));
         k < count && !provenance.floats; ++k) {
      const std::string file = table_.file(k * std::ssize(table_.rows) / count);
      const std::string name = lower_case(file);
      provenance.floats =
          !name.ends_with(".jpg") && !name.ends_with(".jpeg") && may_have_16_bits(file);
    }
  }

  std::string name() const override { return list_.path; }
  int64_t size() const override { return std::ssize(table_.rows); }
  std::string key(int64_t i) const override { return table_.rows[i].path; }

  std::optional<float> label(int64_t i) const override { return table_.values[i]; }

  Image read_part(int64_t i, const Wanted& wanted) const override {
    try {
      Image image =
          provenance.decoding.resized(decode(i, read_file(table_.file(i), "image"), list_.colour,
                                             provenance.decoding.resizes() ? Wanted() : wanted));
      image.label = table_.values[i];
      return image;
    } catch (Error& error) {
      if (error.code == Code::file_missing && !list_.root_folder.empty()) {
        if (key(i).starts_with(list_.root_folder)) {
          error.help =
              "root_folder is put before each path, and this one has it already: remove "
              "root_folder";
        } else if (!list_.root_folder.ends_with('/')) {
          error.help = "root_folder is put before each path as it is: end it with a /";
        }
      }
      error.code = Code::record_invalid;
      error.where = {};
      error.because = cat("it is listed at ", list_.path, ':', table_.rows[i].line);
      throw;
    }
  }

 private:
  ImageList list_;
  ImageTable table_;
};

}  // namespace

std::unique_ptr<ImageReader> read_listed_images(const ImageList& list) {
  return std::make_unique<ListReader>(list);
}

}  // namespace mini
