// A picture of some records, to see at a glance that a dataset is what it should be.
#pragma once

#include "tools/convert/planes.h"

namespace mini {

class ContactSheet {
 public:
  static constexpr int64_t kColumns = 10;
  static constexpr int64_t kTiles = kColumns * 10;
  static constexpr int64_t kTile = 96;  // pixels on a side

  explicit ContactSheet(int64_t tiles);

  // Bytes show as they are; floats are stretched over their range.
  void add_image(const Planes& record, bool rgb, const std::string& number);
  void add_mask(const Planes& mask);  // a colour for each class

  std::string png() const;

 private:
  template <class ColourAt>
  void add_tile(const Shape& shape, const ColourAt& colour_at);
  void write_number(const std::string& number);
  uint8_t* pixel(int64_t y, int64_t x);  // of the current tile

  Image sheet_;
  int64_t tile_ = -1;
};

}  // namespace mini
