// Windows of a token file. A row has a window's ids and the one after them, as floats.
#pragma once

#include "core/data/record_order.h"
#include "core/data/source.h"
#include "core/formats/token_file.h"

namespace mini {

class TokenSource : public Source {
 public:
  // The windows lie end to end. A shuffle reorders them, and shifts them anew in each epoch.
  TokenSource(std::string path, int64_t window, RecordOrder order);

  std::string name() const override { return file_.path(); }
  int64_t size() const override { return (file_.size() - 1) / window_; }
  int64_t row_bytes() const override { return (window_ + 1) * int64_t{sizeof(float)}; }
  std::string record_at(int64_t position) const override { return place_in(position, 0, 0); }
  std::string place_in(int64_t position, int top, int64_t element) const override;
  void read(int64_t position, std::byte* row) const override;
  Array top(int64_t position, int index) const override {
    return {{window_}, file_.read(start_of(position) + index, window_)};
  }

 private:
  int64_t own_index(int64_t position) const override { return order_.record(position, size()); }
  bool shuffles() const override { return order_.shuffle; }
  int64_t start_of(int64_t position) const;

  TokenFile file_;
  int64_t window_;
  RecordOrder order_;
};

}  // namespace mini
