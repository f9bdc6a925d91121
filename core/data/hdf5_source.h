// Rows of the same-named datasets in a list of HDF5 files, as floats side by side.
#pragma once

#include <memory>
#include <vector>

#include "core/data/record_order.h"
#include "core/data/source.h"
#include "core/formats/file_stamp.h"
#include "core/tensor/shape.h"

namespace mini {

class Hdf5Source : public Source {
 public:
  // Every file is opened and its shapes checked. A shuffle reorders the files and, within each,
  // the rows, as in Caffe.
  Hdf5Source(std::string list, std::vector<std::string> datasets, bool shuffle, Random random);
  ~Hdf5Source() override;

  const std::vector<Shape>& shapes() const { return shapes_; }  // of one row of each dataset

  std::string name() const override { return list_; }
  int64_t size() const override { return rows_; }
  int64_t row_bytes() const override;
  std::string record_at(int64_t position) const override;
  void read(int64_t position, std::byte* row) const override;
  Array top(int64_t position, int index) const override;
  uint64_t fingerprint(int64_t position) const override;
  int64_t within_reach() const override;
  bool is_costly() const override { return false; }  // the library runs one thread at a time

 private:
  struct File {
    std::string listed;
    std::string path;
    int64_t first = 0;  // the rows of the files before it
    int64_t rows = 0;
    int64_t chunk_rows = 1;
    FileStamp stamp;

    void require_unchanged() const { stamp.require_same(FileStamp::of(path), path); }
  };
  class Block;
  struct Cache;

  int64_t own_index(int64_t position) const override;
  bool shuffles() const override { return order_.shuffle; }
  std::pair<int64_t, int64_t> locate(int64_t position) const;  // the file, and the row in it

  std::string list_;
  std::vector<std::string> datasets_;
  RecordOrder order_;
  std::vector<File> files_;
  std::vector<Shape> shapes_;
  int64_t rows_ = 0;
  std::unique_ptr<Cache> cache_;
};

}  // namespace mini
