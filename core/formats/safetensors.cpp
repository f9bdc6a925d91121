#include "core/formats/safetensors.h"

#include <fmt/format.h>

#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/base/checksum.h"
#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace mini {
namespace {

using Json = nlohmann::json;

constexpr const char* kVersion = "1";
constexpr const char* kAgain = "copy or download the file again";

template <class Stored>
void widen(std::string_view bytes, std::vector<float>& values) {
  for (size_t i = 0; i < values.size(); ++i) {
    Stored one;
    std::memcpy(&one, &bytes[i * sizeof(Stored)], sizeof(Stored));
    values[i] = static_cast<float>(one);
  }
}

struct Reals {
  int64_t size;
  void (*widen)(std::string_view, std::vector<float>&);
};

const std::map<std::string, Reals> kReals = {{"F64", {8, widen<double>}},
                                             {"F32", {4, widen<float>}},
                                             {"F16", {2, widen<Fp16>}},
                                             {"BF16", {2, widen<Bf16>}}};

std::string checksum_text(Metadata metadata, std::string_view data) {
  metadata.erase("checksum");
  return fmt::format("{:08x}{:08x}", checksum_of(Json(metadata).dump()), checksum_of(data));
}

int64_t count_in(const Json& number) {
  return number.is_number_unsigned() && number.get<uint64_t>() <= INT64_MAX ? number.get<int64_t>()
                                                                            : -1;
}

}  // namespace

bool is_safetensors(const std::string& path) {
  const std::string start = start_of_file(path, 9);
  return start.size() == 9 && start.substr(4) == std::string("\0\0\0\0{", 5);
}

Safetensors::Safetensors(std::string path, const std::string& what)
    : path_(std::move(path)), file_(path_, what) {
  require_exists(path_, what);
  const std::string_view bytes = file_.bytes();
  uint64_t length = UINT64_MAX;
  if (bytes.size() >= sizeof(length)) std::memcpy(&length, bytes.data(), sizeof(length));
  if (length > bytes.size() || length + sizeof(length) > bytes.size())
    refuse_file(path_, cat(path_, " ends inside its header"), kAgain);
  if (length > kLargestPrototxt) {
    throw Error(
        {.code = Code::size_overflow,
         .message = cat("the header of ", path_, " is larger than ", byte_size(kLargestPrototxt)),
         .help = "check that this is the file you meant",
         .where = {path_}});
  }
  data_ = bytes.substr(sizeof(length) + length);
  try {
    read_header(bytes.substr(sizeof(length), length));
  } catch (const Json::exception&) {
    refuse_file(path_, cat("the header of ", path_, " is not that of a safetensors file"), kAgain);
  }
  if (!note("minitrain").empty() && note("minitrain") != kVersion) {
    throw Error({.code = Code::version_mismatch,
                 .message = cat(path_, " has version ", note("minitrain"),
                                ", and this minitrain reads ", kVersion),
                 .help = "update minitrain",
                 .where = {path_}});
  }
}

void Safetensors::read_header(std::string_view header) {
  const Json json = Json::parse(header);
  for (const auto& [name, value] : json.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") {
      if (!value.is_null()) metadata_ = value.get<Metadata>();
      continue;
    }
    std::vector<int64_t> dims;
    for (const Json& size : value.at("shape").get_ref<const Json::array_t&>())
      dims.push_back(count_in(size));
    const Json& offsets = value.at("data_offsets");
    const Entry entry{value.at("dtype"), Shape(dims), count_in(offsets.at(0)),
                      count_in(offsets.at(1))};
    if (entry.end > std::ssize(data_))
      refuse_file(path_, cat(path_, " is cut short: it ends before the tensor ", name, " does"),
                  kAgain);
    const auto reals = kReals.find(entry.type);
    const int64_t bytes = entry.end - entry.first;
    if (entry.first < 0 || bytes < 0 || std::ranges::count(dims, -1) > 0 ||
        (reals != kReals.end() &&
         (bytes % reals->second.size != 0 || bytes / reals->second.size != entry.shape.count())))
      refuse_file(path_, cat("the shape of the tensor ", name, " does not fit its bytes"), kAgain);
    entries_[name] = entry;
  }
}

std::string Safetensors::note(const std::string& key) const {
  return metadata_.contains(key) ? metadata_.at(key) : "";
}

Array Safetensors::read(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  if (!kReals.contains(entry.type))
    refuse_file(path_, cat("the tensor ", name, " holds ", entry.type),
                "give weights in F32, F16, BF16 or F64, and not quantised ones");
  Array array = Array::zeros(entry.shape);
  kReals.at(entry.type).widen(data_.substr(entry.first), array.values);
  return array;
}

Seal Safetensors::seal() const {
  if (note("minitrain").empty()) return Seal::absent;
  return note("checksum") == checksum_text(metadata_, data_) ? Seal::whole : Seal::broken;
}

std::string safetensors_bytes(const std::vector<TensorToStore>& tensors, Metadata metadata) {
  Json json = Json::object();
  int64_t end = 0;
  for (const auto& [name, shape, fetch] : tensors) {
    if (!is_utf8(name) || json.contains(name) || name == "__metadata__") {
      throw Error(
          {.code = Code::config_invalid,
           .message = cat("safetensors cannot hold a second or a garbled name, such as ", name),
           .help = "give each layer a name of its own, in UTF-8"});
    }
    const int64_t first = std::exchange(end, end + Format{shape}.bytes());
    json[name] = {{"dtype", "F32"}, {"shape", shape.dims()}, {"data_offsets", {first, end}}};
  }
  metadata["minitrain"] = kVersion;
  metadata["format"] = "pt";  // without which PyTorch's libraries refuse it
  const auto header = [&](std::string_view data) {
    metadata["checksum"] = checksum_text(metadata, data);
    json["__metadata__"] = metadata;
    std::string text = json.dump();
    text.resize(round_up(std::ssize(text), 8), ' ');
    const uint64_t length = text.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
  };
  std::string bytes = header("");
  const size_t start = bytes.size();
  bytes.reserve(start + end);
  for (const TensorToStore& tensor : tensors)
    bytes.append(reinterpret_cast<const char*>(tensor.fetch().values.data()),
                 Format{tensor.shape}.bytes());
  return std::move(bytes.replace(0, start, header(std::string_view(bytes).substr(start))));
}

std::string to_hex(std::string_view bytes) {
  std::string digits;
  for (const unsigned char byte : bytes) digits += fmt::format("{:02x}", byte);
  return digits;
}

std::string from_hex(std::string_view digits) {
  std::string bytes;
  for (unsigned char byte = 0; digits.size() >= 2; digits.remove_prefix(2)) {
    std::from_chars(&digits[0], &digits[1] + 1, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

Seal seal_of_file(const std::string& path, const std::string& what) {
  if (!is_safetensors(path)) return seal_of(read_file(path, what));
  try {
    return Safetensors(path, what).seal();
  } catch (const Error& error) {
    if (error.code != Code::file_corrupt) throw;
    return Seal::broken;
  }
}

}  // namespace mini
