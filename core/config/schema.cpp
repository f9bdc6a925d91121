#include "core/config/schema.h"

#include <google/protobuf/descriptor.pb.h>

#include <map>
#include <mutex>

#include "core/base/text.h"
#include "core/config/prototxt.h"
#include "proto/forks.pb.h"
#include "proto/solver.pb.h"

namespace mini {
namespace {

using FieldProto = protobuf::FieldDescriptorProto;
using MessageProto = protobuf::DescriptorProto;

struct Declarations {
  std::map<std::string, std::vector<Field>> blocks;
  std::shared_ptr<Schema> built;
  std::mutex mutex;
};

Declarations& declarations() {
  static Declarations all;
  return all;
}

// Gathers a file and its imports into one, so that declared blocks can use any message.
void gather(const protobuf::FileDescriptor& file, std::set<std::string>& seen,
            protobuf::FileDescriptorProto& all) {
  if (!seen.emplace(file.name()).second) return;
  for (int i = 0; i < file.dependency_count(); ++i) gather(*file.dependency(i), seen, all);
  protobuf::FileDescriptorProto one;
  file.CopyTo(&one);
  all.mutable_message_type()->MergeFrom(one.message_type());
  all.mutable_enum_type()->MergeFrom(one.enum_type());
}

template <class List>
auto* find_named(List& list, std::string_view name) {
  decltype(&*list.begin()) found = nullptr;
  for (auto& item : list) {
    if (item.name() == name) found = &item;
  }
  return found;
}

// Gives each message X the fields of the message that is named X and the suffix, if it lacks them.
void join_fields(protobuf::FileDescriptorProto& file, const char* suffix, int first_number) {
  for (MessageProto& message : *file.mutable_message_type()) {
    const MessageProto* more = find_named(file.message_type(), message.name() + suffix);
    if (more == nullptr) continue;
    for (const FieldProto& field : more->field()) {
      if (find_named(message.field(), field.name()) != nullptr) continue;
      FieldProto& added = *message.add_field() = field;
      added.set_number(first_number + message.field_size());
    }
  }
}

FieldProto& add_field(MessageProto& message, const std::string& name, FieldProto::Type type) {
  FieldProto& field = *message.add_field();
  field.set_name(name);
  field.set_number(kFirstDeclaredNumber + message.field_size());
  field.set_label(FieldProto::LABEL_OPTIONAL);
  field.set_type(type);
  return field;
}

void add_declared(MessageProto& message, const Field& declared) {
  using Kind = Field::Kind;
  static const std::map<Kind, FieldProto::Type> kTypes = {
      {Kind::flag, FieldProto::TYPE_BOOL},      {Kind::integer, FieldProto::TYPE_INT64},
      {Kind::real, FieldProto::TYPE_FLOAT},     {Kind::text, FieldProto::TYPE_STRING},
      {Kind::integers, FieldProto::TYPE_INT64}, {Kind::reals, FieldProto::TYPE_FLOAT},
      {Kind::filler, FieldProto::TYPE_MESSAGE}};
  if (find_named(*message.mutable_field(), declared.name) != nullptr) return;
  FieldProto& field = add_field(message, declared.name, kTypes.at(declared.kind));
  if (declared.kind == Kind::integers || declared.kind == Kind::reals) {
    field.set_label(FieldProto::LABEL_REPEATED);
  }
  if (declared.kind == Kind::filler) field.set_type_name(".mini.pb.FillerParameter");
  if (!declared.default_text.empty()) field.set_default_value(declared.default_text);
}

MessageProto& block_type(protobuf::FileDescriptorProto& file, const std::string& block) {
  MessageProto& layer = *find_named(*file.mutable_message_type(), "LayerParameter");
  if (const FieldProto* known = find_named(*layer.mutable_field(), block)) {
    const std::string& type = known->type_name();
    return *find_named(*file.mutable_message_type(), type.substr(type.rfind('.') + 1));
  }
  add_field(layer, block, FieldProto::TYPE_MESSAGE).set_type_name(".mini.pb." + block);
  MessageProto& added = *file.add_message_type();
  added.set_name(block);
  return added;
}

bool is_identifier(const std::string& name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         std::all_of(name.begin(), name.end(),
                     [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

}  // namespace

void declare_options(const std::string& block, const std::vector<Field>& fields) {
  const std::lock_guard lock(declarations().mutex);
  std::vector<Field>& known = declarations().blocks[block];
  known.insert(known.end(), fields.begin(), fields.end());
  declarations().built = nullptr;
}

std::shared_ptr<Schema> current_schema() {
  Declarations& all = declarations();
  const std::lock_guard lock(all.mutex);
  if (all.built) return all.built;
  protobuf::FileDescriptorProto file;
  file.set_name("minitrain.proto");
  file.set_package("mini.pb");
  std::set<std::string> seen;
  gather(*pb::SolverParameter::descriptor()->file(), seen, file);
  gather(*pb::LayerParameterInForks::descriptor()->file(), seen, file);
  join_fields(file, "InForks", kFirstDeclaredNumber);
  join_fields(file, "Hints", kFirstHintNumber);
  for (const auto& [block, fields] : all.blocks) {
    const auto named = [](const Field& field) { return is_identifier(field.name); };
    if (!is_identifier(block) || !block.ends_with("_param") ||
        !std::all_of(fields.begin(), fields.end(), named)) {
      throw Error(
          {.code = Code::layer_invalid,
           .message = cat("a layer declares options with an unusable name in \"", block, '"'),
           .help = "use letters, digits and _ in names, and end the block's with _param"});
    }
    MessageProto& type = block_type(file, block);
    for (const Field& field : fields) add_declared(type, field);
  }
  auto schema = std::make_shared<Schema>();
  MINI_CHECK(schema->pool.BuildFile(file) != nullptr);
  return all.built = schema;
}

}  // namespace mini
