#include "core/formats/hdf5_file.h"

#include <hdf5.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/base/descriptor.h"
#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/text.h"
#include "core/formats/narrowing.h"

namespace mini {
namespace {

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

// The innermost of the errors that the last call left.
std::string librarys_reason() {
  std::string reason;
  const auto take = [](unsigned depth, const H5E_error2_t* error, void* text) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take, &reason);
  return reason.empty() ? "" : "HDF5 says: " + reason;
}

std::string advice_for(const std::string& reason, const std::string& otherwise) {
  if (reason.find("version") == std::string::npos) return otherwise;
  return cat("a newer HDF5 than this build's ", H5_VERS_MAJOR, '.', H5_VERS_MINOR,
             " wrote it: write it again without libver=\"latest\"");
}

std::vector<hsize_t> extents_of(hid_t dataset) {
  std::vector<hsize_t> dims(H5S_MAX_RANK);
  const Handle space(H5Dget_space(dataset), H5Sclose);
  dims.resize(std::max(H5Sget_simple_extent_dims(space, dims.data(), nullptr), 0));
  return dims;
}

}  // namespace

std::mutex& hdf5_mutex() {
  static std::mutex mutex;
  return mutex;
}

bool is_hdf5(const std::string& path) { return start_of_file(path, 4) == "\x89HDF"; }

// HDF5's own lock fails on file systems that have none, and would keep a notebook from the file for
// the whole run. So we only look for a writer's.
Hdf5File::Hdf5File(std::string path) : path_(std::move(path)) {
  require_exists(path_, "HDF5 file");
  if (flock(Descriptor(path_, O_RDONLY), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail(Code::io_error, cat("another program has ", path_, " open for writing, and has locked it"),
         "close it there: until then its last rows may not be on the disk");
  }
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  const Handle access(H5Pcreate(H5P_FILE_ACCESS), H5Pclose);
  H5Pset_file_locking(access, false, true);
  file_ = H5Fopen(path_.c_str(), H5F_ACC_RDONLY, access);
  if (file_ >= 0) return;
  const std::string reason = librarys_reason();
  refuse_if_foreign(path_, start_of_file(path_, 4096), "file in HDF5");
  fail(Code::file_corrupt, cat(path_, " cannot be opened as an HDF5 file"),
       advice_for(reason, "copy or write it again"), reason);
}

Hdf5File::~Hdf5File() { H5Fclose(file_); }

Hdf5File::Dataset Hdf5File::examine(const std::string& name) const {
  const std::string subject = cat("the dataset ", name, " in ", path_);
  if (H5Lexists(file_, name.c_str(), H5P_DEFAULT) <= 0) {
    fail(Code::unknown_blob, cat(path_, " has no dataset \"", name, '"'),
         suggest(name, names(),
                 "each top must be named as a dataset; this file has " + join(names())));
  }
  const Handle dataset(H5Dopen2(file_, name.c_str(), H5P_DEFAULT), H5Dclose);
  if (dataset < 0) {
    const std::string reason = librarys_reason();
    fail(Code::file_corrupt, subject + " cannot be opened",
         advice_for(reason, "check that it is a dataset, and not a group or a broken link"),
         reason);
  }
  const H5T_class_t type = H5Tget_class(Handle(H5Dget_type(dataset), H5Tclose));
  const std::vector<hsize_t> dims = extents_of(dataset);
  if (dims.empty() || (type != H5T_FLOAT && type != H5T_INTEGER && type != H5T_ENUM)) {
    fail(Code::file_corrupt, subject + " is not an array of numbers",
         "store it as floats or integers, one row a record");
  }
  const Handle properties(H5Dget_create_plist(dataset), H5Pclose);
  require_filters(name, properties);
  if (H5Pget_layout(properties) == H5D_VIRTUAL) require_sources(name, properties);
  std::vector<hsize_t> chunk(dims.size(), 1);
  if (H5Pget_layout(properties) == H5D_CHUNKED)
    H5Pget_chunk(properties, static_cast<int>(chunk.size()), chunk.data());
  return {Shape(std::vector<int64_t>(dims.begin(), dims.end())), static_cast<int64_t>(chunk[0])};
}

void Hdf5File::require_filters(const std::string& name, hid_t properties) const {
  for (int i = 0; i < H5Pget_nfilters(properties); ++i) {
    std::array<char, 64> title{};
    const H5Z_filter_t filter = H5Pget_filter2(properties, i, nullptr, nullptr, nullptr,
                                               title.size(), title.data(), nullptr);
    if (H5Zfilter_avail(filter) > 0) continue;
    fail(Code::file_corrupt,
         cat("the dataset ", name, " in ", path_, " is compressed with ", title.data(), " (filter ",
             filter, "), which this HDF5 library lacks"),
         "write it again with compression=\"gzip\", or name the filter's folder in "
         "HDF5_PLUGIN_PATH");
  }
}

// HDF5 reads zeros in place of a source that it cannot find.
void Hdf5File::require_sources(const std::string& name, hid_t properties) const {
  size_t count = 0;
  H5Pget_virtual_count(properties, &count);
  for (size_t i = 0; i < count; ++i) {
    std::array<char, 4096> file{};
    std::array<char, 4096> dataset{};
    H5Pget_virtual_filename(properties, i, file.data(), file.size());
    H5Pget_virtual_dsetname(properties, i, dataset.data(), dataset.size());
    const std::filesystem::path source = file.data();
    if (source == "." || source.string().find('%') != std::string::npos) continue;  // a pattern
    std::error_code ignored;
    const bool moved = source.is_absolute() && !std::filesystem::exists(source, ignored);
    try {
      const Hdf5File other(resolve_path(moved ? source.filename() : source, path_));
      if (H5Lexists(other.file_, dataset.data(), H5P_DEFAULT) <= 0) other.examine(dataset.data());
    } catch (Error& error) {
      error.because = cat("the virtual dataset ", name, " in ", path_, " takes rows from it");
      throw;
    }
  }
}

std::vector<float> Hdf5File::read(const std::string& name, int64_t first, int64_t rows) const {
  const Handle dataset(H5Dopen2(file_, name.c_str(), H5P_DEFAULT), H5Dclose);
  std::vector<hsize_t> count = extents_of(dataset);
  count.resize(std::max<size_t>(count.size(), 1));
  std::vector<hsize_t> start(count.size());
  start[0] = first;
  count[0] = rows;
  const Handle in_file(H5Dget_space(dataset), H5Sclose);
  const Handle in_memory(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr),
                         H5Sclose);
  const auto read_into = [&](hid_t type, void* to) {
    if (H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, count.data(),
                            nullptr) >= 0 &&
        H5Dread(dataset, type, in_memory, in_file, H5P_DEFAULT, to) >= 0)
      return;
    fail(Code::record_invalid, cat("the dataset ", name, " in ", path_, " cannot be read"),
         "copy or write the file again", librarys_reason());
  };
  std::vector<float> values(H5Sget_simple_extent_npoints(in_memory));
  read_into(H5T_NATIVE_FLOAT, values.data());
  const auto is_large = [](float x) { return std::abs(x) >= kLargestLabel; };
  if (H5Tequal(Handle(H5Dget_type(dataset), H5Tclose), H5T_NATIVE_FLOAT) <= 0 &&
      std::ranges::any_of(values, is_large)) {
    std::vector<double> exact(values.size());
    read_into(H5T_NATIVE_DOUBLE, exact.data());
    for (size_t i = 0; i < values.size(); ++i) values[i] = narrowed(exact[i], path_);
  }
  return values;
}

std::vector<std::string> Hdf5File::names() const {
  std::vector<std::string> all;
  const auto add = [](hid_t, const char* name, const H5L_info_t*, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  H5Literate(file_, H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &all);
  return all;
}

void Hdf5File::fail(Code code, const std::string& message, const std::string& help,
                    const std::string& because) const {
  throw Error(
      {.code = code, .message = message, .help = help, .because = because, .where = {path_}});
}

}  // namespace mini
