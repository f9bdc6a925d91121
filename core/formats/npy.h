// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>

#include "core/tensor/array.h"

namespace mini {

// The array in the bytes of a file, which must outlive this. It may hold floats, integers or
// booleans, of either byte order, in C or Fortran order.
class NpyView {
 public:
  NpyView(std::string_view file, const std::string& path);  // throws file-corrupt

  const Shape& shape() const { return shape_; }
  bool holds_bytes() const { return type_.ends_with("u1") || type_.ends_with("b1"); }
  float operator[](int64_t i) const;  // counted in C order
  double exactly(int64_t i) const;

 private:
  std::string path_;
  const char* data_ = nullptr;
  std::string type_;  // such as <f4
  double (*number_)(const char*) = nullptr;
  Shape shape_;
  bool fortran_ = false;
};

Array read_npy(const std::string& path);

void write_npy(const std::string& path, const Array& array);  // float32, C order
bool is_our_npy(const std::string& path);                     // write_npy() made it

float from_half(uint16_t bits);  // IEEE 754's 16-bit float, which NVCaffe stores too

}  // namespace mini
