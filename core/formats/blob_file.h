// Caffe's BlobProto, and the binary files that are made of them.
#pragma once

#include <string>

#include "core/tensor/array.h"

namespace google::protobuf {
class MessageLite;
}

namespace mini {

namespace pb {
class BlobProto;
}

struct StoredBlob {
  Array array;
  bool four_axes = false;  // in the old form: num, channels, height and width

  // The old form matches a shape that is padded with ones on the left.
  bool fits(const Shape& shape) const;
};

StoredBlob from_proto(const pb::BlobProto& blob, const std::string& file);  // throws file-corrupt
void to_proto(const Array& array, pb::BlobProto& blob);

// A checksum that ends a file, as a field that Caffe skips.
enum class Seal : uint8_t { absent, whole, broken };
std::string seal_for(std::string_view bytes);
Seal seal_of(std::string_view content);

// `what` is the file's role: "weights file".
Seal read_message(const std::string& path, const std::string& what,
                  google::protobuf::MessageLite& message);

// Only the fields that we add to Caffe's, which is quick. Nothing, from a file that cannot be read.
void read_our_fields(const std::string& path, google::protobuf::MessageLite& message);

std::string serialized(const std::string& path, const google::protobuf::MessageLite& message);
void write_message(const std::string& path, const google::protobuf::MessageLite& message);

Array read_blob_file(const std::string& path, const std::string& what);

// From [C, H, W], in the old form with four axes, which is the one that every reader knows.
void write_mean_file(const std::string& path, const Array& mean);

}  // namespace mini
