// What stands behind Options. Private to this folder, since it includes protobuf.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/text_format.h>

#include <map>
#include <set>

#include "core/config/options.h"

namespace mini {

namespace protobuf = google::protobuf;

// Fields that only text has. Their numbers, far above those of Caffe and its forks, reach no file.
inline constexpr int kFirstDeclaredNumber = 100000;
inline constexpr int kFirstHintNumber = 200000;

// Our schema, with what forks add and the option blocks that layers have declared.
struct Schema {
  protobuf::DescriptorPool pool;
  protobuf::DynamicMessageFactory factory{&pool};
};

struct Document {
  std::shared_ptr<Schema> schema;
  std::string file;
  std::unique_ptr<protobuf::Message> root;
  protobuf::TextFormat::ParseInfoTree lines;
  std::set<std::pair<const protobuf::Message*, const protobuf::FieldDescriptor*>> read;
  std::map<const protobuf::FieldDescriptor*, bool> asked;  // true for one taken as a hint
};

struct Options::Block {
  std::shared_ptr<Document> document;
  const protobuf::Message* message = nullptr;
  const protobuf::TextFormat::ParseInfoTree* lines = nullptr;  // null if absent from the file
  int line = 0;
  std::string layer;
};

std::vector<std::string> field_names(const protobuf::Descriptor& type);

}  // namespace mini
