#include "core/data/npy.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace mini {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

[[noreturn]] void refuse(const std::string& path, const std::string& message,
                         const std::string& help = "write it again with numpy.save") {
  throw Error({.code = Code::file_corrupt, .message = message, .help = help, .where = {path}});
}

// In a header such as {'descr': '<f4', 'shape': (2, 3)}: the text between `open` and `close` after
// a key.
std::string_view entry(std::string_view header, std::string_view key, char open, char close) {
  const size_t start = header.find(open, header.find(':', header.find(key)));
  return start == std::string_view::npos
             ? ""
             : header.substr(start + 1, header.find(close, start + 1) - start - 1);
}

template <class T>
float number(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return static_cast<float>(value);
}

float half(const char* bytes) {
  const auto bits = static_cast<int>(number<uint16_t>(bytes));
  const int exponent = (bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  const float size = exponent == 31 ? (fraction == 0 ? INFINITY : NAN)
                                    : std::ldexp(exponent == 0 ? fraction : fraction + 1024,
                                                 std::max(exponent, 1) - 25);
  return bits >= 0x8000 ? -size : size;
}

Shape parse_shape(const std::string& path, std::string_view text) {
  std::vector<int64_t> dims;
  for (std::string piece : split(text, ',')) {
    std::erase(piece, ' ');
    if (piece.empty()) continue;
    if (std::from_chars(piece.data(), piece.data() + piece.size(), dims.emplace_back()).ec !=
            std::errc{} ||
        dims.back() < 0) {
      refuse(path, "the array's header is damaged");
    }
  }
  return Shape(dims);
}

std::vector<float> from_fortran_order(const Array& array) {
  const Shape& shape = array.shape;
  std::vector<float> values(array.values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    int64_t from = 0;
    int64_t rest = i;
    for (int axis = shape.rank() - 1; axis >= 0; rest /= shape[axis--])
      from = from * shape[axis] + rest % shape[axis];
    values[i] = array.values[from];
  }
  return values;
}

}  // namespace

Array read_npy(const std::string& path) {
  std::string file = read_file(path, "array");
  if (!file.starts_with(kMagic) || file.size() < 12) {
    refuse(path, cat(path, " is not a .npy file"),
           advice_for_foreign_file(file, "write one array with numpy.save"));
  }
  const size_t header_at = file[6] == 1 ? 10 : 12;
  const size_t data_at = header_at + static_cast<size_t>(file[6] == 1 ? number<uint16_t>(&file[8])
                                                                      : number<uint32_t>(&file[8]));
  if (data_at > file.size()) refuse(path, "the array's header is cut short");
  const std::string header = file.substr(header_at, data_at - header_at);

  static const std::map<std::string, float (*)(const char*)> kReaders = {{"f2", half},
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
  const std::string type(entry(header, "'descr'", '\'', '\''));
  const auto reader = kReaders.find(type.empty() ? "" : type.substr(1));
  if (reader == kReaders.end())
    refuse(path, cat("the array has the type '", type, "', which is not a plain number"),
           "save it with .astype(numpy.float32)");
  const int64_t size = type[2] - '0';

  Array array{parse_shape(path, entry(header, "'shape'", '(', ')'))};
  const auto held = static_cast<int64_t>(file.size() - data_at);
  if (held % size != 0 || held / size != array.shape.count()) {
    refuse(path, cat("the array claims the shape ", array.shape, " and holds ",
                     counted(held / size, "value")));
  }
  array.values.reserve(array.shape.count());
  for (char* element = file.data() + data_at; element != file.data() + file.size();
       element += size) {
    if (type[0] == '>') std::reverse(element, element + size);
    array.values.push_back(reader->second(element));
  }
  if (entry(header, "'fortran_order'", ':', ',').find("True") != std::string_view::npos)
    array.values = from_fortran_order(array);
  return array;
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

}  // namespace mini
