#include "core/formats/npy.h"

#include <Eigen/Core>
#include <algorithm>
#include <charconv>
#include <map>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/text.h"
#include "core/formats/narrowing.h"

namespace mini {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr const char* kSaveAgain = "write it again with numpy.save";

// In a header such as {'descr': '<f4', 'shape': (2, 3)}: the text between `open` and `close` after
// a key.
std::string_view entry(std::string_view header, std::string_view key, char open, char close) {
  const size_t start = header.find(open, header.find(':', header.find(key)));
  return start == std::string_view::npos
             ? ""
             : header.substr(start + 1, header.find(close, start + 1) - start - 1);
}

template <class T>
double number(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return static_cast<double>(value);
}

double half(const char* bytes) { return from_half(static_cast<uint16_t>(number<uint16_t>(bytes))); }

Shape parse_shape(const std::string& path, std::string_view text) {
  constexpr size_t kLongestShape = 1000;
  if (text.size() > kLongestShape) refuse_file(path, "the array's header is damaged", kSaveAgain);
  std::vector<int64_t> dims;
  for (std::string piece : split(text, ',')) {
    std::erase(piece, ' ');
    if (piece.empty()) continue;
    if (std::from_chars(piece.data(), piece.data() + piece.size(), dims.emplace_back()).ec !=
            std::errc{} ||
        dims.back() < 0) {
      refuse_file(path, "the array's header is damaged", kSaveAgain);
    }
  }
  return Shape(dims);
}

}  // namespace

NpyView::NpyView(std::string_view file, const std::string& path) : path_(path) {
  if (!file.starts_with(kMagic) || file.size() < 12) {
    refuse_if_foreign(path, file, "NumPy array");
    refuse_file(path, cat(path, " is not a .npy file"),
                advice_for_foreign_file(file, "write one array with numpy.save"));
  }
  const size_t header_at = file[6] == 1 ? 10 : 12;
  const size_t data_at = header_at + static_cast<size_t>(file[6] == 1 ? number<uint16_t>(&file[8])
                                                                      : number<uint32_t>(&file[8]));
  if (data_at > file.size()) refuse_file(path, "the array's header is cut short", kSaveAgain);
  const std::string_view header = file.substr(header_at, data_at - header_at);
  data_ = file.data() + data_at;

  static const std::map<std::string, double (*)(const char*)> kReaders = {{"f2", half},
                                                                          {"f4", number<float>},
                                                                          {"f8", number<double>},
                                                                          {"b1", number<uint8_t>},
                                                                          {"u1", number<uint8_t>},
                                                                          {"u2", number<uint16_t>},
                                                                          {"u4", number<uint32_t>},
                                                                          {"u8", number<uint64_t>},
                                                                          {"i1", number<int8_t>},
                                                                          {"i2", number<int16_t>},
                                                                          {"i4", number<int32_t>},
                                                                          {"i8", number<int64_t>}};
  constexpr size_t kMostShown = 40;
  type_ = entry(header, "'descr'", '\'', '\'').substr(0, kMostShown);
  const auto reader = kReaders.find(type_.empty() ? "" : type_.substr(1));
  if (reader == kReaders.end())
    refuse_file(path, cat("the array has the type '", type_, "', which is not a plain number"),
                "save it with .astype(numpy.float32)");
  number_ = reader->second;
  const int64_t size = type_[2] - '0';

  shape_ = parse_shape(path, entry(header, "'shape'", '(', ')'));
  const auto held = static_cast<int64_t>(file.size() - data_at);
  if (held % size != 0 || held / size != shape_.count()) {
    refuse_file(
        path,
        cat("the array claims the shape ", shape_, " and holds ", counted(held / size, "value")),
        kSaveAgain);
  }
  fortran_ = entry(header, "'fortran_order'", ':', ',').find("True") != std::string_view::npos;
}

float NpyView::operator[](int64_t i) const { return narrowed(exactly(i), path_); }

double NpyView::exactly(int64_t i) const {
  int64_t at = fortran_ ? 0 : i;
  for (int axis = shape_.rank() - 1; fortran_ && axis >= 0; i /= shape_[axis--])
    at = at * shape_[axis] + i % shape_[axis];
  const int64_t size = std::clamp(type_[2] - '0', 1, 8);
  const char* element = data_ + at * size;
  if (type_[0] != '>') return number_(element);
  char swapped[8];
  std::reverse_copy(element, element + size, swapped);
  return number_(swapped);
}

Array read_npy(const std::string& path) {
  const std::string file = read_file(path, "array");
  const NpyView view(file, path);
  Array array = Array::zeros(view.shape());
  for (int64_t i = 0; i < std::ssize(array.values); ++i) array.values[i] = view[i];
  return array;
}

// NumPy ends its header with a comma and a space before the brace.
bool is_our_npy(const std::string& path) {
  const std::string start = start_of_file(path, 1024);
  const size_t brace = start.find('}', kMagic.size() + 4);
  return start.starts_with(kMagic) && brace != std::string::npos && start[brace - 1] == ')';
}

void write_npy(const std::string& path, const Array& array) {
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
  for (const int64_t size : array.shape.dims()) header += cat(size, ", ");
  header += ")}";
  header.resize(round_up(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  std::string file = cat(kMagic, '\1', '\0', static_cast<char>(header.size() % 256),
                         static_cast<char>(header.size() / 256), header);
  file.append(reinterpret_cast<const char*>(array.values.data()),
              array.values.size() * sizeof(float));
  write_file(path, file);
}

float from_half(uint16_t bits) { return Eigen::numext::bit_cast<Eigen::half>(bits); }

}  // namespace mini
