#include "core/data/hdf5_source.h"

#include <hdf5.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/data/list_file.h"

namespace mini {
namespace {

std::mutex library_mutex;  // HDF5 need not be built for threads

class Handle {
 public:
  Handle(hid_t id, herr_t (*close)(hid_t)) : id_(id), close_(close) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (id_ >= 0) close_(id_);
  }
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
  herr_t (*close_)(hid_t);
};

class OpenFile {
 public:
  explicit OpenFile(const std::string& path) : path_(path), file_(open(path), H5Fclose) {
    if (file_ < 0)
      fail(Code::file_corrupt, cat(path, " is not a whole HDF5 file"), "copy or write it again");
  }

  Shape shape_of(const std::string& name) const {
    const Handle dataset(H5Dopen2(file_, name.c_str(), H5P_DEFAULT), H5Dclose);
    if (dataset < 0) {
      fail(Code::unknown_blob, cat(path_, " has no dataset \"", name, '"'),
           suggest(name, names(),
                   "each top must be named as a dataset; this file has " + join(names())));
    }
    const H5T_class_t type = H5Tget_class(Handle(H5Dget_type(dataset), H5Tclose));
    std::vector<hsize_t> dims(H5S_MAX_RANK);
    const int rank =
        H5Sget_simple_extent_dims(Handle(H5Dget_space(dataset), H5Sclose), dims.data(), nullptr);
    if (rank < 1 || (type != H5T_FLOAT && type != H5T_INTEGER)) {
      fail(Code::file_corrupt,
           cat("the dataset ", name, " in ", path_, " is not an array of numbers"),
           "store it as floats or integers, one row a record");
    }
    return Shape(std::vector<int64_t>(dims.begin(), dims.begin() + rank));
  }

  bool is_compressed(const std::string& name) const {
    const Handle dataset(H5Dopen2(file_, name.c_str(), H5P_DEFAULT), H5Dclose);
    return H5Pget_nfilters(Handle(H5Dget_create_plist(dataset), H5Pclose)) != 0;
  }

  std::vector<float> read(const std::string& name, int64_t first, int64_t rows) const {
    const Shape shape = shape_of(name).with(0, rows);
    const std::vector<hsize_t> count(shape.dims().begin(), shape.dims().end());
    std::vector<hsize_t> start(count.size());
    start[0] = first;
    const Handle dataset(H5Dopen2(file_, name.c_str(), H5P_DEFAULT), H5Dclose);
    const Handle in_file(H5Dget_space(dataset), H5Sclose);
    const Handle in_memory(H5Screate_simple(shape.rank(), count.data(), nullptr), H5Sclose);
    std::vector<float> values(shape.count());
    if (H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr) <
            0 ||
        H5Dread(dataset, H5T_NATIVE_FLOAT, in_memory, in_file, H5P_DEFAULT, values.data()) < 0) {
      fail(Code::record_invalid, cat("the dataset ", name, " in ", path_, " cannot be read"),
           "write the file again, with gzip if it is compressed");
    }
    return values;
  }

 private:
  static hid_t open(const std::string& path) {
    require_exists(path, "HDF5 file");
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
    return H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
  }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    const auto add = [](hid_t, const char* name, const H5L_info_t*, void* list) {
      static_cast<std::vector<std::string>*>(list)->emplace_back(name);
      return 0;
    };
    H5Literate(file_, H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &all);
    return all;
  }

  [[noreturn]] void fail(Code code, const std::string& message, const std::string& help) const {
    throw Error({.code = code, .message = message, .help = help, .where = {path_}});
  }

  std::string path_;
  Handle file_;
};

}  // namespace

// Two blocks of rows, since two threads may be on either side of a boundary.
struct Hdf5Source::Cache {
  struct Block {
    int64_t file = -1;
    int64_t first = 0;
    std::vector<std::vector<float>> datasets;
    std::unique_ptr<OpenFile> open;  // kept while rows are read singly
  };

  std::array<Block, 2> blocks;  // the latest first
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
  const std::lock_guard lock(library_mutex);
  for (const ListLine& line : read_list(list_, "HDF5 list")) {
    File& file =
        files_.emplace_back(File{unquoted(line.text), resolve_path(unquoted(line.text), list_)});
    const OpenFile open(file.path);
    for (size_t i = 0; i < datasets_.size(); ++i) {
      const Shape shape = open.shape_of(datasets_[i]);
      if (shape.count(1) > kMostRecordValues) {
        throw Error({.code = Code::size_overflow,
                     .message = cat("a row of the dataset ", datasets_[i], " in ", file.path,
                                    " has the shape ", shape.slice(1), ", more than 2^27 values"),
                     .help = "the first axis counts the records: check the order of the axes",
                     .where = {file.path}});
      }
      file.compressed |= open.is_compressed(datasets_[i]);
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
  const std::lock_guard lock(library_mutex);
  cache_.reset();
}

int64_t Hdf5Source::row_bytes() const {
  int64_t floats = 0;
  for (const Shape& shape : shapes_) floats += shape.count();
  return 4 * floats;
}

std::pair<int64_t, int64_t> Hdf5Source::locate(int64_t position) const {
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
  return {file, within.record(epoch * rows + position % rows_ - (ends[turn] - rows), rows)};
}

std::string Hdf5Source::record_at(int64_t position) const {
  const auto [file, row] = locate(position);
  return cat(files_[file].listed, ':', row);
}

void Hdf5Source::read(int64_t position, std::byte* row) const {
  const auto [file, at] = locate(position);
  // Shuffled rows come from all over a file. Those of a large one are read singly, unless each
  // would cost a whole compressed chunk: then the file is read whole, as Caffe always does.
  int64_t span = ceil_div(32 << 20, row_bytes());
  if (order_.shuffle && files_[file].rows > span)
    span = files_[file].compressed ? files_[file].rows : 1;
  const int64_t first = at / span * span;
  const std::lock_guard lock(library_mutex);
  Cache::Block& block = cache_->blocks[0];
  if (block.file != file || (block.first != first && span > 1)) std::swap(block, cache_->blocks[1]);
  if (block.file != file || block.first != first) {
    std::unique_ptr<OpenFile> open = block.file == file ? std::move(block.open) : nullptr;
    block = {};
    if (!open) open = std::make_unique<OpenFile>(files_[file].path);
    for (const std::string& name : datasets_) {
      block.datasets.push_back(open->read(name, first, std::min(span, files_[file].rows - first)));
    }
    block.file = file;
    block.first = first;
    if (span == 1) block.open = std::move(open);
  }
  for (size_t i = 0; i < shapes_.size(); ++i) {
    const int64_t count = shapes_[i].count();
    std::memcpy(row, &block.datasets[i][(at - first) * count], 4 * count);
    row += 4 * count;
  }
}

}  // namespace mini
