// One HDF5 file, whose datasets are read as rows of floats. Callers hold hdf5_mutex().
#pragma once

#include <mutex>
#include <string>

#include "core/base/error.h"
#include "core/tensor/shape.h"

namespace mini {

std::mutex& hdf5_mutex();  // the library need not be built for threads

bool is_hdf5(const std::string& path);

class Hdf5File {
 public:
  explicit Hdf5File(std::string path);
  Hdf5File(const Hdf5File&) = delete;
  Hdf5File& operator=(const Hdf5File&) = delete;
  ~Hdf5File();

  struct Dataset {
    Shape shape;
    int64_t chunk_rows = 1;  // reading one of them costs as much as reading all
  };
  Dataset examine(const std::string& name) const;  // throws unless it can be read

  std::vector<float> read(const std::string& name, int64_t first, int64_t rows) const;

 private:
  std::vector<std::string> names() const;
  void require_filters(const std::string& name, int64_t properties) const;
  void require_sources(const std::string& name, int64_t properties) const;
  [[noreturn]] void fail(Code code, const std::string& message, const std::string& help,
                         const std::string& because = "") const;

  std::string path_;
  int64_t file_ = -1;
};

}  // namespace mini
