#include "core/formats/blob_file.h"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "core/base/checksum.h"
#include "core/base/descriptor.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/formats/npy.h"
#include "proto/blob.pb.h"
#include "proto/weights.pb.h"

namespace mini {
namespace {

namespace io = google::protobuf::io;

template <class Stored>
std::vector<float> unpack(const std::string& bytes, float (*convert)(Stored)) {
  std::vector<float> values(bytes.size() / sizeof(Stored));
  for (size_t i = 0; i < values.size(); ++i) {
    Stored one;
    std::memcpy(&one, &bytes[i * sizeof(Stored)], sizeof(Stored));
    values[i] = convert(one);
  }
  return values;
}

// NVCaffe writes a blob's memory as it is.
std::vector<float> raw_values(const pb::BlobProto& blob, const std::string& file) {
  const std::string& bytes = blob.raw_data();
  switch (blob.has_raw_data_type() ? blob.raw_data_type() : pb::INT) {
    case pb::DOUBLE: return unpack<double>(bytes, [](double x) { return static_cast<float>(x); });
    case pb::FLOAT: return unpack<float>(bytes, [](float x) { return x; });
    case pb::FLOAT16: return unpack(bytes, from_half);
    default:
      refuse_file(file, "a blob's raw data is not marked as FLOAT, FLOAT16 or DOUBLE",
                  "save it again from NVCaffe with store_blobs_in_old_format: true");
  }
}

// An empty layer takes three bytes in the file and hundreds in memory, so the messages and strings
// are counted before they are parsed. The count ends where the file is damaged.
void count_entries(io::CodedInputStream& in, const google::protobuf::Descriptor& type, int depth,
                   int64_t& entries) {
  using Wire = google::protobuf::internal::WireFormatLite;
  for (uint32_t tag = 0; entries <= kMostStoredEntries && (tag = in.ReadTag()) != 0;) {
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&in, tag)) return;
      continue;
    }
    int size = 0;
    if (!in.ReadVarintSizeAsInt(&size)) return;
    ++entries;
    const io::CodedInputStream::Limit outer = in.PushLimit(size);
    const auto* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field != nullptr && field->message_type() != nullptr && depth < kDeepestNesting)
      count_entries(in, *field->message_type(), depth + 1, entries);
    const bool whole = in.Skip(in.BytesUntilLimit());
    in.PopLimit(outer);
    if (!whole) return;
  }
}

void require_few_entries(io::ZeroCopyInputStream& bytes, const google::protobuf::Descriptor& type,
                         const std::string& path) {
  io::CodedInputStream in(&bytes);
  int64_t entries = 0;
  count_entries(in, type, 0, entries);
  if (entries <= kMostStoredEntries) return;
  throw Error(
      {.code = Code::size_overflow,
       .message = cat(path, " holds more than ", kMostStoredEntries, " layers, blobs and names"),
       .help = "check that this is the file you meant",
       .where = {path}});
}

// A large file is looked through before it is held in memory.
std::string read_counted(const std::string& path, const std::string& what,
                         const google::protobuf::Descriptor& type) {
  std::error_code unknown;
  const uintmax_t size = std::filesystem::file_size(path, unknown);
  const bool large = size > kLargestStream && size <= kLargestFile;
  if (const int file = large ? open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1; file >= 0) {
    io::FileInputStream bytes(file);
    bytes.SetCloseOnDelete(true);
    require_few_entries(bytes, type, path);
  }
  std::string content = read_file(path, what);
  io::ArrayInputStream bytes(content.data(), static_cast<int>(content.size()));
  require_few_entries(bytes, type, path);
  return content;
}

}  // namespace

bool StoredBlob::fits(const Shape& shape) const {
  if (!four_axes || shape.rank() > 4) return array.shape == shape;
  return array.shape == Shape(std::vector<int64_t>(4 - shape.rank(), 1)) + shape;
}

StoredBlob from_proto(const pb::BlobProto& blob, const std::string& file) {
  StoredBlob stored{.four_axes = blob.has_num() || blob.has_channels() || blob.has_height() ||
                                 blob.has_width()};
  Array& array = stored.array;
  array.shape =
      stored.four_axes
          ? Shape{blob.num(), blob.channels(), blob.height(), blob.width()}
          : Shape(std::vector<int64_t>(blob.shape().dim().begin(), blob.shape().dim().end()));
  array.values.assign(blob.data().begin(), blob.data().end());
  if (array.values.empty())
    array.values.assign(blob.double_data().begin(), blob.double_data().end());
  if (array.values.empty() && blob.has_raw_data()) array.values = raw_values(blob, file);
  const std::vector<int64_t>& dims = array.shape.dims();
  if (std::any_of(dims.begin(), dims.end(), [](int64_t size) { return size < 0; }) ||
      array.shape.count() != std::ssize(array.values)) {
    refuse_file(file,
                cat("a blob claims the shape ", array.shape, " and holds ",
                    counted(std::ssize(array.values), "value")),
                "copy or download the file again");
  }
  return stored;
}

void to_proto(const Array& array, pb::BlobProto& blob) {
  blob.mutable_shape()->mutable_dim()->Add(array.shape.dims().begin(), array.shape.dims().end());
  if (array.values.size() > INT32_MAX / sizeof(float)) {
    throw Error(
        {.code = Code::size_overflow,
         .message = cat("a blob of shape ", array.shape, " does not fit Caffe's 2 GiB files"),
         .help = "end the file's name with .safetensors"});
  }
  blob.mutable_data()->Add(array.values.begin(), array.values.end());
}

Seal read_message(const std::string& path, const std::string& what,
                  google::protobuf::MessageLite& message) {
  const std::string content = read_counted(
      path, what, *dynamic_cast<const google::protobuf::Message&>(message).GetDescriptor());
  if (!content.empty() && message.ParsePartialFromString(content)) return seal_of(content);
  refuse_if_foreign(path, content, what);
  refuse_file(path, cat(path, " is not a whole ", what),
              content.empty() ? "the file is empty: copy or download it again"
                              : "it is cut short or of another format: copy or download it again");
}

void read_our_fields(const std::string& path, google::protobuf::MessageLite& message) {
  using Wire = google::protobuf::internal::WireFormatLite;
  constexpr int kOurFirstField = 27700;
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  if (file < 0 || lseek(file, 0, SEEK_CUR) != 0) return;  // a pipe can be read only once
  std::string ours;
  {
    io::FileInputStream bytes(file);
    io::CodedInputStream in(&bytes);
    io::StringOutputStream sink(&ours);
    io::CodedOutputStream out(&sink);
    int64_t entries = 0;
    for (uint32_t tag = 0; ++entries <= kMostStoredEntries && (tag = in.ReadTag()) != 0;) {
      const bool wanted = Wire::GetTagFieldNumber(tag) >= kOurFirstField;
      if (!(wanted ? Wire::SkipField(&in, tag, &out) : Wire::SkipField(&in, tag))) break;
    }
  }
  if (!message.ParsePartialFromString(ours)) message.Clear();
}

std::string seal_for(std::string_view bytes) {
  pb::Seal seal;
  seal.set_checksum(checksum_of(bytes));
  return seal.SerializeAsString();
}

// Found without parsing, which damage could lead astray.
Seal seal_of(std::string_view content) {
  const size_t length = seal_for("").size();
  if (content.size() < length) return Seal::absent;
  const std::string_view found = content.substr(content.size() - length);
  if (!found.starts_with(seal_for("").substr(0, length - sizeof(uint32_t)))) return Seal::absent;
  return found == seal_for(content.substr(0, content.size() - length)) ? Seal::whole : Seal::broken;
}

std::string serialized(const std::string& path, const google::protobuf::MessageLite& message) {
  if (message.ByteSizeLong() > INT32_MAX) {
    throw Error(
        {.code = Code::size_overflow,
         .message = cat(path, " would be larger than 2 GiB, the most that Caffe's format holds"),
         .help = "end the name of a weights file with .safetensors"});
  }
  return message.SerializePartialAsString();
}

void write_message(const std::string& path, const google::protobuf::MessageLite& message) {
  write_file(path, serialized(path, message));
}

Array read_blob_file(const std::string& path, const std::string& what) {
  pb::BlobProto blob;
  read_message(path, what, blob);
  if (blob.data().empty() && blob.double_data().empty() && !blob.has_raw_data())
    refuse_if_foreign(path, start_of_file(path, 4096), what);
  return from_proto(blob, path).array;
}

void write_mean_file(const std::string& path, const Array& mean) {
  pb::BlobProto blob;
  to_proto(mean, blob);
  blob.clear_shape();
  blob.set_num(1);
  blob.set_channels(static_cast<int32_t>(mean.shape[0]));
  blob.set_height(static_cast<int32_t>(mean.shape[1]));
  blob.set_width(static_cast<int32_t>(mean.shape[2]));
  write_message(path, blob);
}

}  // namespace mini
