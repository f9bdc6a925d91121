#include "core/config/options.h"

#include <cmath>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/config/document.h"

namespace mini {
namespace {

using Descriptor = protobuf::FieldDescriptor;
using Block = Options::Block;

const Descriptor* look_up(const Block& block, std::string_view name) {
  return block.message->GetDescriptor()->FindFieldByName(std::string(name));
}

const Descriptor& field_of(const Block& block, std::string_view name) {
  if (const Descriptor* field = look_up(block, name)) {
    block.document->asked.try_emplace(field);
    return *field;
  }
  throw Error({.code = Code::layer_invalid,
               .message = cat("the layer reads the option ", name, ", which is not declared"),
               .help = suggest(name, field_names(*block.message->GetDescriptor()),
                               "declare it with MINI_REGISTER_LAYER(...).options(...)")});
}

[[noreturn]] void wrong_type(const Descriptor& field) {
  throw Error({.code = Code::layer_invalid,
               .message = cat("the layer reads the option ", field.name(), " as another type than ",
                              field.is_repeated() ? "repeated " : "", field.type_name()),
               .help = "use the getter that fits the option's type"});
}

const Descriptor& take(const Block& block, std::string_view name, bool repeated) {
  const Descriptor& field = field_of(block, name);
  if (field.is_repeated() != repeated) wrong_type(field);
  block.document->read.emplace(block.message, &field);
  if (!repeated && !block.message->GetReflection()->HasField(*block.message, &field))
    block.document->asked[&field].took_default = true;
  return field;
}

// In these getters, i is the position in a repeated field, or -1.
int64_t integer_at(const Block& block, const Descriptor& field, int i) {
  const protobuf::Message& m = *block.message;
  const protobuf::Reflection& r = *m.GetReflection();
  switch (field.cpp_type()) {
    case Descriptor::CPPTYPE_INT32:
      return i < 0 ? r.GetInt32(m, &field) : r.GetRepeatedInt32(m, &field, i);
    case Descriptor::CPPTYPE_UINT32:
      return i < 0 ? r.GetUInt32(m, &field) : r.GetRepeatedUInt32(m, &field, i);
    case Descriptor::CPPTYPE_INT64:
      return i < 0 ? r.GetInt64(m, &field) : r.GetRepeatedInt64(m, &field, i);
    case Descriptor::CPPTYPE_BOOL:
      return (i < 0 ? r.GetBool(m, &field) : r.GetRepeatedBool(m, &field, i)) ? 1 : 0;
    default: wrong_type(field);
  }
}

const int* line_of_added(const Block& block, const Descriptor& field, int i) {
  const auto found = block.document->added_at.find({&field, i});
  const bool added =
      block.message == block.document->root.get() && found != block.document->added_at.end();
  return added ? &found->second : nullptr;
}

Location location(const Block& block, const Descriptor& field, int i) {
  const auto& set_by = block.document->set_by;
  if (const auto flag = set_by.find({block.message, &field}); flag != set_by.end())
    return {flag->second};
  if (const int* line = line_of_added(block, field, i)) return {block.document->file, *line};
  const int line = block.lines != nullptr ? block.lines->GetLocation(&field, i).line : -1;
  return {block.document->file, line >= 0 ? line + 1 : block.line};
}

float real_at(const Block& block, const Descriptor& field, int i) {
  if (field.cpp_type() != Descriptor::CPPTYPE_FLOAT) wrong_type(field);
  const protobuf::Message& m = *block.message;
  const protobuf::Reflection& r = *m.GetReflection();
  const float value = i < 0 ? r.GetFloat(m, &field) : r.GetRepeatedFloat(m, &field, i);
  if (!std::isnan(value)) return value;
  throw Error({.code = Code::config_invalid,
               .message = cat(field.name(), " is NaN"),
               .help = "give it a number",
               .where = location(block, field, i)});
}

std::string text_at(const Block& block, const Descriptor& field, int i) {
  const protobuf::Message& m = *block.message;
  const protobuf::Reflection& r = *m.GetReflection();
  switch (field.cpp_type()) {
    case Descriptor::CPPTYPE_STRING:
      return i < 0 ? r.GetString(m, &field) : r.GetRepeatedString(m, &field, i);
    case Descriptor::CPPTYPE_ENUM:
      return std::string((i < 0 ? r.GetEnum(m, &field) : r.GetRepeatedEnum(m, &field, i))->name());
    default: wrong_type(field);
  }
}

Options child_at(const Block& block, const Descriptor& field, int i) {
  if (field.cpp_type() != Descriptor::CPPTYPE_MESSAGE) wrong_type(field);
  const protobuf::Message& m = *block.message;
  const protobuf::Reflection& r = *m.GetReflection();
  auto inner = std::make_shared<Block>(block);
  inner->message = i < 0 ? &r.GetMessage(m, &field) : &r.GetRepeatedMessage(m, &field, i);
  inner->lines = block.lines != nullptr && line_of_added(block, field, i) == nullptr
                     ? block.lines->GetTreeForNested(&field, i)
                     : nullptr;
  inner->line = location(block, field, i).line;
  return Options(inner);
}

int size_of(const Block& block, const Descriptor& field) {
  return block.message->GetReflection()->FieldSize(*block.message, &field);
}

template <class Getter>
auto all_of(const Block& block, std::string_view name, Getter get) {
  const Descriptor& field = take(block, name, true);
  std::vector<decltype(get(block, field, 0))> values;
  values.reserve(size_of(block, field));
  for (int i = 0; i < size_of(block, field); ++i) values.push_back(get(block, field, i));
  return values;
}

}  // namespace

std::vector<std::string> field_names(const protobuf::Descriptor& type) {
  std::vector<std::string> names;
  names.reserve(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names.emplace_back(type.field(i)->name());
  return names;
}

bool Options::knows(std::string_view field) const { return look_up(*block_, field) != nullptr; }

bool Options::has(std::string_view field) const {
  const Descriptor& found = field_of(*block_, field);
  if (found.is_repeated()) return size_of(*block_, found) > 0;
  const bool present = block_->message->GetReflection()->HasField(*block_->message, &found);
  block_->document->asked[&found].found_absent |= !present;
  return present;
}

int64_t Options::integer(std::string_view field) const {
  return integer_at(*block_, take(*block_, field, false), -1);
}

float Options::real(std::string_view field) const {
  return real_at(*block_, take(*block_, field, false), -1);
}

bool Options::flag(std::string_view field) const { return integer(field) != 0; }

std::string Options::text(std::string_view field) const {
  return text_at(*block_, take(*block_, field, false), -1);
}

Options Options::child(std::string_view field) const {
  return child_at(*block_, take(*block_, field, false), -1);
}

std::vector<int64_t> Options::integers(std::string_view field) const {
  return all_of(*block_, field, integer_at);
}

std::vector<float> Options::reals(std::string_view field) const {
  return all_of(*block_, field, real_at);
}

std::vector<std::string> Options::texts(std::string_view field) const {
  return all_of(*block_, field, text_at);
}

std::vector<Options> Options::children(std::string_view field) const {
  return all_of(*block_, field, child_at);
}

Extent Options::extent(std::string_view field) const {
  const int64_t size = integer(field);
  if (size < 1) {
    refuse(field, has(field) ? cat(field, " is ", size) : cat(field, " is not set"),
           cat("set ", field, " to 1 or more"));
  }
  return {size,
          std::make_shared<Origin>(Origin{block_->layer, std::string(field), size, where(field)})};
}

std::string Options::path(std::string_view field) const {
  const std::string name = text(field);
  if (name.empty()) refuse(field, cat(field, " is not set"), cat("set ", field, " to a path"));
  return resolve_path(name, block_->document->file);
}

void Options::hint(std::string_view field) const {
  const Descriptor& found = field_of(*block_, field);
  take(*block_, field, found.is_repeated());
  block_->document->asked[&found].hint = true;
  if (found.cpp_type() != Descriptor::CPPTYPE_MESSAGE || !has(field)) return;
  for (const Options& inner : found.is_repeated() ? children(field) : std::vector{child(field)}) {
    for (const std::string& name : field_names(*found.message_type())) inner.hint(name);
  }
}

Location Options::where(std::string_view field, int index) const {
  if (field.empty()) return {block_->document->file, block_->line};
  const Descriptor& found = field_of(*block_, field);
  return location(*block_, found, found.is_repeated() ? index : -1);
}

void Options::refuse(std::string_view field, const std::string& message,
                     const std::string& help) const {
  throw Error(
      {.code = Code::config_invalid, .message = message, .help = help, .where = where(field)});
}

std::vector<Options::Unread> Options::unread() const {
  std::vector<const Descriptor*> present;
  block_->message->GetReflection()->ListFields(*block_->message, &present);
  std::vector<Unread> found;
  for (const Descriptor* field : present) {
    if (field->number() >= kFirstHintNumber) continue;
    const std::string name(field->name());
    if (!block_->document->read.contains({block_->message, field})) {
      found.push_back({name, where(name)});
    } else if (field->cpp_type() == Descriptor::CPPTYPE_MESSAGE && !field->is_repeated()) {
      for (const Unread& inner : child(name).unread()) {
        found.push_back({cat(name, '.', inner.field), inner.where});
      }
    }
  }
  return found;
}

Options Options::of_layer(const std::string& name) const {
  auto named = std::make_shared<Block>(*block_);
  named->layer = name;
  return Options(named);
}

std::string Options::wire_format() const { return block_->message->SerializePartialAsString(); }

Field::Field(std::string field, bool value)
    : name(std::move(field)), kind(Kind::flag), default_text(value ? "true" : "false") {}
Field::Field(std::string field, int value)
    : name(std::move(field)), kind(Kind::integer), default_text(std::to_string(value)) {}
Field::Field(std::string field, double value)
    : name(std::move(field)), kind(Kind::real), default_text(exact(static_cast<float>(value))) {}
Field::Field(std::string field, const char* value)
    : name(std::move(field)), kind(Kind::text), default_text(value) {}

}  // namespace mini
