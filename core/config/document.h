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

  // What the layers did with each field that they looked at.
  struct Use {
    bool hint = false;
    bool found_absent = false;  // by has()
    bool took_default = false;
  };
  std::map<const protobuf::FieldDescriptor*, Use> asked;

  // For an edited copy: what holds the lines that it still uses, and the first line of each block
  // that has been added to a list of its root.
  std::shared_ptr<const Document> original;
  std::map<std::pair<const protobuf::FieldDescriptor*, int>, int> added_at;

  // The fields that --set has changed, and the flag that did it.
  std::map<std::pair<const protobuf::Message*, const protobuf::FieldDescriptor*>, std::string>
      set_by;
};

struct Options::Block {
  std::shared_ptr<Document> document;
  const protobuf::Message* message = nullptr;
  const protobuf::TextFormat::ParseInfoTree* lines = nullptr;  // null if absent from the file
  int line = 0;
  std::string layer;
};

std::vector<std::string> field_names(const protobuf::Descriptor& type);

bool parses_quietly(const std::string& text, protobuf::Message& message);

}  // namespace mini
