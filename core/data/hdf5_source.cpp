#include "core/data/hdf5_source.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <mutex>

#include "core/base/allowance.h"
#include "core/base/descriptor.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/formats/hdf5_file.h"
#include "core/formats/list_file.h"

namespace mini {
namespace {

constexpr int64_t kBlockBytes = 32 << 20;

// A file with no name: in memory if that has room to spare, else in the temporary folder.
int scratch_file(int64_t bytes) {
  if (bytes < free_host_memory() / 8) return memfd_create("hdf5", MFD_CLOEXEC);
  std::error_code ignored;
  std::string path = std::filesystem::temp_directory_path(ignored) / "minitrain-hdf5-XXXXXX";
  const int file = mkostemp(path.data(), O_CLOEXEC);
  unlink(path.c_str());
  return file;
}

std::vector<std::string> files_in(const std::string& list) {
  if (is_hdf5(list)) return {list};
  std::vector<std::string> files;
  for (const ListLine& line : read_list(list, "HDF5 list")) {
    std::string name = unquoted(line.text);
    std::error_code ignored;
    if (!name.starts_with('#') || std::filesystem::exists(resolve_path(name, list), ignored))
      files.push_back(std::move(name));
  }
  return files;
}

}  // namespace

// Rows of one file, in one of three forms, so that an epoch reads each byte of it once.
class Hdf5Source::Block {
 public:
  Block(const Hdf5Source& source, int64_t number)
      : file_number(number), source_(source), file_(source.files_[number]), open_(file_.path) {
    span_ = round_up(ceil_div(kBlockBytes, source.row_bytes()), file_.chunk_rows);
    // A leader may go from file to file with each row.
    if (!source.is_shuffled() || (file_.rows <= span_ && !source.leader)) return;
    file_.chunk_rows > 1 ? unpack() : void(span_ = 1);
  }

  bool holds(int64_t row) const { return unpacked_ || span_ == 1 || first_ == row / span_ * span_; }

  void copy(int64_t row, std::byte* to) {
    if (unpacked_)
      return MINI_CHECK(unpacked_->read_at(row * source_.row_bytes(), to, source_.row_bytes()));
    if (const int64_t first = row / span_ * span_; first != first_) load(first);
    for (size_t i = 0; i < datasets_.size(); ++i) {
      const int64_t count = source_.shapes_[i].count();
      std::memcpy(to, &datasets_[i][(row - first_) * count], 4 * count);
      to += 4 * count;
    }
  }

  const int64_t file_number;

 private:
  void load(int64_t first) {
    first_ = -1;
    datasets_.clear();
    for (const std::string& name : source_.datasets_)
      datasets_.push_back(open_.read(name, first, std::min(span_, file_.rows - first)));
    file_.require_unchanged();
    first_ = first;
  }

  // Shuffled rows come from all over the file, and each would cost whole chunks.
  void unpack() {
    auto plain = std::make_unique<Descriptor>(scratch_file(file_.rows * source_.row_bytes()));
    std::string rows;
    for (int64_t row = 0; row < file_.rows; ++row) {
      rows.resize(rows.size() + source_.row_bytes());
      copy(row, reinterpret_cast<std::byte*>(rows.data() + rows.size() - source_.row_bytes()));
      if (std::ssize(rows) < kBlockBytes / 32 && row + 1 < file_.rows) continue;
      if (!plain->write_all(rows)) {
        throw Error(
            {.code = Code::io_error,
             .message = cat("there is no room to unpack ", file_.path, ", whose rows are shuffled"),
             .help = "name a larger folder in TMPDIR, or write the file with one row in each chunk",
             .where = {file_.path}});
      }
      rows.clear();
    }
    datasets_.clear();
    unpacked_ = std::move(plain);
  }

  const Hdf5Source& source_;
  const File& file_;
  Hdf5File open_;
  int64_t span_ = 1;  // rows that are read at once
  int64_t first_ = -1;
  std::vector<std::vector<float>> datasets_;
  std::unique_ptr<Descriptor> unpacked_;
};

struct Hdf5Source::Cache {
  // The latest first. Two, since two threads may be on either side of a boundary.
  std::array<std::unique_ptr<Block>, 2> blocks;

  std::mutex epoch_mutex;
  int64_t epoch = -1;
  std::vector<int64_t> ends;  // of the files, in this epoch's order
};

Hdf5Source::Hdf5Source(std::string list, std::vector<std::string> datasets, bool shuffle,
                       Random random)
    : list_(std::move(list)),
      datasets_(std::move(datasets)),
      order_{0, shuffle, random},
      cache_(std::make_unique<Cache>()) {
  const std::lock_guard lock(hdf5_mutex());
  for (const std::string& listed : files_in(list_)) {
    File& file = files_.emplace_back(File{listed, resolve_path(listed, list_), rows_});
    file.stamp = FileStamp::of(file.path);
    const Hdf5File open(file.path);
    int64_t widest = 0;  // that dataset's chunks decide the cost
    for (size_t i = 0; i < datasets_.size(); ++i) {
      const auto [shape, chunk_rows] = open.examine(datasets_[i]);
      if (shape.count(1) > kMostRecordValues) {
        throw Error({.code = Code::size_overflow,
                     .message = cat("a row of the dataset ", datasets_[i], " in ", file.path,
                                    " has the shape ", shape.slice(1), ", more than 2^27 values"),
                     .help = "the first axis counts the records: check the order of the axes",
                     .where = {file.path}});
      }
      if (shape.count(1) > widest)
        std::tie(widest, file.chunk_rows) = std::pair(shape.count(1), chunk_rows);
      if (i == 0) file.rows = shape[0];
      if (i == shapes_.size()) shapes_.push_back(shape.slice(1));
      const Shape expected = Shape{file.rows} + shapes_[i];
      if (shape == expected) continue;
      throw Error({.code = Code::shape_mismatch,
                   .message = cat("the dataset ", datasets_[i], " in ", file.path,
                                  " has the shape ", shape, ", and must have ", expected),
                   .help = "a file's datasets need the same number of rows, and a dataset the same "
                           "row shape in every file",
                   .where = {file.path},
                   .expected_shape = expected.dims(),
                   .actual_shape = shape.dims()});
    }
    rows_ += file.rows;
  }
  if (rows_ == 0)
    throw Error({.code = Code::file_corrupt,
                 .message = "the listed HDF5 files have no rows",
                 .help = "write them again",
                 .where = {list_}});
}

Hdf5Source::~Hdf5Source() {
  const std::lock_guard lock(hdf5_mutex());
  cache_.reset();
}

int64_t Hdf5Source::row_bytes() const {
  int64_t floats = 0;
  for (const Shape& shape : shapes_) floats += shape.count();
  return 4 * floats;
}

int64_t Hdf5Source::own_index(int64_t position) const {
  const std::lock_guard lock(cache_->epoch_mutex);
  const int64_t epoch = position / rows_;
  const int64_t count = std::ssize(files_);
  const auto file_at = [&](int64_t turn) { return order_.record(epoch * count + turn, count); };
  std::vector<int64_t>& ends = cache_->ends;
  if (std::exchange(cache_->epoch, epoch) != epoch) {
    ends.clear();
    for (int64_t turn = 0, end = 0; turn < count; ++turn)
      ends.push_back(end += files_[file_at(turn)].rows);
  }
  const int64_t turn = std::upper_bound(ends.begin(), ends.end(), position % rows_) - ends.begin();
  const int64_t file = file_at(turn);
  const int64_t rows = files_[file].rows;
  const RecordOrder within{0, order_.shuffle, order_.random.fork(-1 - file)};
  return files_[file].first +
         within.record(epoch * rows + position % rows_ - (ends[turn] - rows), rows);
}

std::pair<int64_t, int64_t> Hdf5Source::locate(int64_t position) const {
  const int64_t index = index_at(position);
  const auto file = std::ranges::upper_bound(files_, index, {}, &File::first) - 1;
  return {file - files_.begin(), index - file->first};
}

std::string Hdf5Source::record_at(int64_t position) const {
  const auto [file, row] = locate(position);
  return cat(files_[file].listed, ':', row);
}

void Hdf5Source::read(int64_t position, std::byte* row) const {
  const auto [file, at] = locate(position);
  const std::lock_guard lock(hdf5_mutex());
  auto& [block, other] = cache_->blocks;
  const auto holds = [file = file, at = at](const std::unique_ptr<Block>& some) {
    return some && some->file_number == file && some->holds(at);
  };
  if (!holds(block)) block.swap(other);
  try {
    if (block && block->file_number != file) block.reset();
    if (!block) block = std::make_unique<Block>(*this, file);
    block->copy(at, row);
  } catch (const Error&) {
    files_[file].require_unchanged();
    throw;
  }
}

Array Hdf5Source::top(int64_t position, int index) const {
  std::vector<float> row(row_bytes() / sizeof(float));
  read(position, reinterpret_cast<std::byte*>(row.data()));
  auto first = row.begin();
  for (int i = 0; i < index; ++i) first += shapes_[i].count();
  return {shapes_[index], {first, first + shapes_[index].count()}};
}

uint64_t Hdf5Source::fingerprint(int64_t position) const {
  const std::vector<float> values = top(position, 0).values;
  return std::hash<std::string_view>{}(
      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
}

// A shuffle unpacks each chunked file that it comes to, so only the first is at hand.
int64_t Hdf5Source::within_reach() const {
  constexpr int64_t kQuickBytes = 64 << 20;
  const bool chunked =
      std::ranges::any_of(files_, [](const File& file) { return file.chunk_rows > 1; });
  return order_.shuffle && chunked && rows_ * row_bytes() > kQuickBytes
             ? files_[locate(0).first].rows
             : rows_;
}

}  // namespace mini
