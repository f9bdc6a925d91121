// A dataset as an endless sequence of rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/tensor/array.h"
#include "core/tensor/shape.h"

namespace mini {

// A row that has the size of its own record.
struct ShapedRow {
  std::vector<Shape> shapes;  // for each top, without the batch axis
  std::vector<std::byte> bytes;
};

// Row p is a pure function of p and the seed. That gives exact resume, replay, and an order that
// does not depend on the threads that read.
class Source {
 public:
  virtual ~Source() = default;

  virtual std::string name() const = 0;
  virtual int64_t size() const = 0;  // records in one epoch
  virtual int64_t row_bytes() const = 0;
  virtual std::string record_at(int64_t position) const = 0;

  // The same, or something more exact, for one element of a top's row.
  virtual std::string place_in(int64_t position, int /*top*/, int64_t /*element*/) const {
    return record_at(position);
  }

  // Called from several threads at once. Throws an Error that says what is wrong with the record.
  virtual void read(int64_t position, std::byte* row) const = 0;

  // Where records may differ in size, a batch is one record, read with this in place of read().
  virtual bool varies() const { return false; }
  virtual ShapedRow read_shaped(int64_t /*position*/) const { return {}; }

  virtual bool is_costly() const { return row_bytes() > (16 << 10); }  // worth all the cores

  // For the checks of the data and for the report. A top's row, as the net is given it.
  virtual Array top(int64_t /*position*/, int /*index*/) const { return {}; }
  virtual uint64_t fingerprint(int64_t /*position*/) const { return 0; }  // of the input as stored
  virtual int64_t within_reach() const { return size(); }  // positions that are quick in any order

  // The record at a position, counted in the dataset's stored order.
  int64_t index_at(int64_t position) const {
    return leader ? leader->index_at(position) : own_index(wrapped(position));
  }
  int64_t wrapped(int64_t position) const { return period > 0 ? position % period : position; }
  bool is_shuffled() const { return leader || shuffles(); }

  int64_t prefetch = 4;                  // batches
  int64_t period = 0;                    // if above 0, only this many rows come, again and again
  std::shared_ptr<const Source> leader;  // a shuffled source of this size, whose order it takes

 private:
  virtual int64_t own_index(int64_t position) const { return position % size(); }
  virtual bool shuffles() const { return false; }
};

}  // namespace mini
