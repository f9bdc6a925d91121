#include <zlib.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/portable.h"
#include "core/base/text.h"
#include "core/formats/database.h"
#include "tools/convert/dataset.h"
#include "tools/convert/progress.h"

namespace mini {
namespace {

// A header of two zero bytes, a type and a rank; the sizes; the values. All numbers are big-endian.
class IdxReader {
 public:
  explicit IdxReader(std::string path) : path_(std::move(path)) {
    require_exists(path_, "IDX file");
    file_.reset(gzopen(path_.c_str(), "rb"));  // which also reads what is not compressed
    if (!file_) fail("it cannot be opened");
    const std::vector<uint8_t> magic = bytes(4);
    type_ = magic[2];
    if (magic[0] != 0 || magic[1] != 0 || magic[3] == 0 || element_size() == 0)
      fail("it does not start as an IDX file");
    std::vector<int64_t> dims(magic[3]);
    for (int64_t& size : dims) size = static_cast<int64_t>(big_endian(bytes(4).data(), 4));
    shape = Shape(dims);
    if (shape.count() == 0) fail(cat("it claims the shape ", shape));
    if (shape.count(1) > kMostRecordValues)
      fail(cat("it claims the shape ", shape, ", and a record holds at most 2^27 values"));
  }

  bool holds_bytes() const { return type_ == 0x08; }
  std::vector<uint8_t> next_bytes() { return bytes(shape.count(1) * element_size()); }

  std::vector<float> next_floats() {
    const std::vector<uint8_t> raw = next_bytes();
    std::vector<float> values;
    for (size_t at = 0; at < raw.size(); at += element_size())
      values.push_back(value(big_endian(&raw[at], element_size())));
    return values;
  }

  // Reading to the end is also what makes zlib test its checksum.
  void require_end() {
    char extra = 0;
    int status = Z_OK;
    const int got = gzread(file_.get(), &extra, 1);
    gzerror(file_.get(), &status);
    if (got != 0 || status != Z_OK)
      fail(got > 0 ? "it goes on after its last record" : "its compressed data is damaged");
  }

  Shape shape;

 private:
  int element_size() const {
    return type_ == 0x08 || type_ == 0x09   ? 1
           : type_ == 0x0b                  ? 2
           : type_ == 0x0c || type_ == 0x0d ? 4
           : type_ == 0x0e                  ? 8
                                            : 0;
  }

  float value(uint64_t bits) const {
    switch (type_) {
      case 0x09: return static_cast<int8_t>(bits);
      case 0x0b: return static_cast<int16_t>(bits);
      case 0x0c: return static_cast<float>(static_cast<int32_t>(bits));
      case 0x0d: return bits_as<float>(static_cast<uint32_t>(bits));
      case 0x0e: return static_cast<float>(bits_as<double>(bits));
      default: return static_cast<float>(bits);
    }
  }

  static uint64_t big_endian(const uint8_t* from, int size) {
    uint64_t bits = 0;
    for (int i = 0; i < size; ++i) bits = bits << 8 | from[i];
    return bits;
  }

  // In pieces, so that a damaged size costs no memory.
  std::vector<uint8_t> bytes(int64_t count) {
    constexpr int64_t kPiece = 1 << 20;
    std::vector<uint8_t> buffer;
    for (int64_t at = 0; at < count; at += kPiece) {
      const int64_t size = std::min(kPiece, count - at);
      buffer.resize(at + size);
      if (gzread(file_.get(), &buffer[at], static_cast<unsigned>(size)) != size)
        fail("it is cut short or damaged");
    }
    return buffer;
  }

  [[noreturn]] void fail(const std::string& reason) const {
    throw Error(
        {.code = Code::file_corrupt,
         .message = cat(path_, " cannot be read: ", reason),
         .help = "give a whole IDX file, gzipped or not, such as train-images-idx3-ubyte.gz",
         .where = {path_}});
  }

  std::string path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_{nullptr, gzclose};
  uint8_t type_ = 0;
};

}  // namespace

Converted convert_idx(const std::string& images_path, const std::string& labels_path,
                      const std::string& out) {
  IdxReader images(images_path);
  std::optional<IdxReader> labels;
  if (!labels_path.empty()) labels.emplace(labels_path);
  const int64_t records = images.shape[0];
  const int rank = images.shape.rank();
  if (rank > 4 || (labels && labels->shape != Shape{records})) {
    throw Error({.code = Code::shape_mismatch,
                 .message = cat("the images have the shape ", images.shape,
                                labels ? cat(", and the labels ", labels->shape) : ""),
                 .help = "give images with up to 4 axes and one label for each: check that the two "
                         "files belong together, and are not swapped",
                 .where = {rank > 4 ? images_path : labels_path}});
  }
  const Shape shape = Shape(std::vector<int64_t>(4 - rank, 1)) + images.shape.slice(1);
  LmdbWriter writer(out);
  RecordCounter progress("Converting", records);
  for (int64_t i = 0; i < records; ++i) {
    progress.show(i);
    Planes record{.shape = shape};
    if (labels) record.label = labels->next_floats()[0];
    if (labels && !is_class_number(*record.label)) {
      throw Error({.code = Code::index_not_integer,
                   .message = cat("label ", exact(*record.label),
                                  " is not an integer that a record can hold"),
                   .help = "give class numbers as labels",
                   .source = labels_path,
                   .record = cat(i)});
    }
    if (images.holds_bytes()) {
      record.bytes = images.next_bytes();
    } else {
      record.floats = images.next_floats();
    }
    writer.append(record_key(i), record.datum());
  }
  images.require_end();
  if (labels) labels->require_end();
  writer.finish();
  return {records, shape};
}

}  // namespace mini
