// Making and changing Options, so that nets can be built and rewritten without text.
#include <algorithm>
#include <utility>

#include "core/base/text.h"
#include "core/config/layer_spec.h"
#include "core/config/prototxt.h"
#include "core/config/schema.h"

namespace mini {
namespace {

using Descriptor = protobuf::FieldDescriptor;
using Message = protobuf::Message;

Options empty_block(const std::string& type, const std::string& file) {
  auto document = std::make_shared<Document>();
  Schema& schema = *(document->schema = current_schema());
  document->file = file;
  document->root.reset(schema.factory.GetPrototype(schema.pool.FindMessageTypeByName(type))->New());
  return Options(std::make_shared<Options::Block>(Options::Block{document, document->root.get()}));
}

[[noreturn]] void refuse(const std::string& message, const std::string& help) {
  throw Error({.code = Code::config_invalid, .message = message, .help = help});
}

// The fields that a path leads through.
std::vector<const Descriptor*> fields_of(const protobuf::Descriptor* type, std::string_view path) {
  std::vector<const Descriptor*> fields;
  for (const std::string& name : split(path, '.')) {
    if (type == nullptr)
      refuse(cat("there is no option ", path), cat(fields.back()->name(), " is not a block"));
    if (fields.emplace_back(type->FindFieldByName(name)) == nullptr) {
      refuse(cat("there is no option ", path),
             suggest(name, field_names(*type), "docs/layers.md lists the options"));
    }
    type = fields.back()->message_type();
  }
  if (fields.empty()) refuse("the option has no name", "give one");
  return fields;
}

// A block from before a plugin added to the schema has other descriptors, and the same text.
bool copy_block(const Message& from, Message& to) {
  if (from.GetDescriptor() == to.GetDescriptor()) return to.CopyFrom(from), true;
  std::string text;
  protobuf::TextFormat::Parser parser;
  parser.AllowPartialMessage(true);
  return from.GetDescriptor()->full_name() == to.GetDescriptor()->full_name() &&
         protobuf::TextFormat::PrintToString(from, &text) && parser.ParseFromString(text, &to);
}

Message& new_block(Message& m, const Descriptor& field) {
  return field.is_repeated() ? *m.GetReflection()->AddMessage(&m, &field)
                             : *m.GetReflection()->MutableMessage(&m, &field);
}

// False if the item does not fit the field.
bool put(Message& m, const Descriptor& field, const OptionValue::Item& item) {
  using R = protobuf::Reflection;
  const auto store = [&](auto set, auto add, auto value) {
    (m.GetReflection()->*(field.is_repeated() ? add : set))(&m, &field, value);
    return true;
  };
  const auto whole = [&]<class T>(void (R::*set)(Message*, const Descriptor*, T) const, auto add) {
    return item.integer && std::in_range<T>(*item.integer) &&
           store(set, add, static_cast<T>(*item.integer));
  };
  switch (field.cpp_type()) {
    case Descriptor::CPPTYPE_INT32: return whole(&R::SetInt32, &R::AddInt32);
    case Descriptor::CPPTYPE_UINT32: return whole(&R::SetUInt32, &R::AddUInt32);
    case Descriptor::CPPTYPE_INT64: return whole(&R::SetInt64, &R::AddInt64);
    case Descriptor::CPPTYPE_BOOL:
      return (item.integer == 0 || item.integer == 1) &&
             store(&R::SetBool, &R::AddBool, item.integer == 1);
    case Descriptor::CPPTYPE_FLOAT:
      return item.real && store(&R::SetFloat, &R::AddFloat, static_cast<float>(*item.real));
    case Descriptor::CPPTYPE_STRING:
      if (!item.text) return false;
      field.is_repeated() ? m.GetReflection()->AddString(&m, &field, *item.text)
                          : m.GetReflection()->SetString(&m, &field, *item.text);
      return true;
    case Descriptor::CPPTYPE_ENUM: {
      const auto* value = field.enum_type()->FindValueByName(item.text.value_or(""));
      return value != nullptr && store(&R::SetEnum, &R::AddEnum, value);
    }
    case Descriptor::CPPTYPE_MESSAGE:
      return item.block && copy_block(*item.block.block().message, new_block(m, field));
    default: return false;
  }
}

// The value in a block that is otherwise empty, so that one which does not fit changes nothing.
std::unique_ptr<Message> patch_for(const Message& block, std::string_view path,
                                   const OptionValue& value) {
  const std::vector<const Descriptor*> fields = fields_of(block.GetDescriptor(), path);
  std::unique_ptr<Message> patch(block.New());
  Message* inner = patch.get();
  for (size_t i = 0; i + 1 < fields.size(); ++i) inner = &new_block(*inner, *fields[i]);
  const Descriptor& field = *fields.back();
  const auto fits = [&](const OptionValue::Item& item) { return put(*inner, field, item); };
  if ((field.is_repeated() || value.items.size() == 1) && std::ranges::all_of(value.items, fits))
    return patch;
  std::vector<std::string> names;
  for (int i = 0; field.enum_type() != nullptr && i < field.enum_type()->value_count(); ++i)
    names.emplace_back(field.enum_type()->value(i)->name());
  refuse(cat("the value does not fit the option ", path),
         names.empty() ? cat("give ", field.is_repeated() ? "values" : "one value", " of the type ",
                             field.type_name())
                       : "give one of " + join(names));
}

std::vector<const Descriptor*> present_in(const Message& message) {
  std::vector<const Descriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

}  // namespace

Options Options::net(const std::string& file) { return empty_block("mini.pb.NetParameter", file); }

Options Options::solver(const std::string& file) {
  return empty_block("mini.pb.SolverParameter", file);
}

Options Options::parse_net(const std::string& text, const std::string& file) {
  return parse_prototxt(Prototxt::net, text, file);
}

Options Options::layer(const std::string& name, const std::string& type,
                       const std::vector<std::string>& bottoms,
                       const std::vector<std::string>& tops) {
  Options layer = empty_block("mini.pb.LayerParameter", "net");
  if (!name.empty()) layer.set("name", name);
  if (!type.empty()) layer.set("type", type);
  return layer.set("bottom", bottoms).set("top", tops);
}

Options::Block& Options::own_block() {
  const std::shared_ptr<Document>& shared = block_->document;
  const bool is_root = block_->message == shared->root.get();
  if (!is_root || block_.use_count() > 1 || shared.use_count() > 1) {
    auto document = std::make_shared<Document>();
    document->schema = shared->schema;
    document->file = shared->file;
    document->root.reset(block_->message->New());
    document->root->CopyFrom(*block_->message);
    if (block_->lines != nullptr) document->original = shared->original ? shared->original : shared;
    if (is_root) document->added_at = shared->added_at;
    for (const auto& [field, flag] : shared->set_by) {
      if (field.first == block_->message)
        document->set_by[{document->root.get(), field.second}] = flag;
    }
    block_ = std::make_shared<Block>(
        Block{document, document->root.get(), block_->lines, block_->line, block_->layer});
  }
  block_->document->read.clear();
  return const_cast<Block&>(*block_);
}

Options& Options::set(std::string_view path, const OptionValue& value) {
  patch_for(*block_->message, path, value);
  return clear(path).add(path, value);
}

Options& Options::add(std::string_view path, const OptionValue& value) {
  const std::unique_ptr<Message> patch = patch_for(*block_->message, path, value);
  Document& document = *own_block().document;
  const Descriptor* first = fields_of(patch->GetDescriptor(), path)[0];
  int place = first->is_repeated() ? patch->GetReflection()->FieldSize(*document.root, first) : -1;
  for (const OptionValue::Item& item : value.items) {
    if (item.block && place >= 0) document.added_at[{first, place++}] = item.block.where().line;
  }
  document.root->MergeFrom(*patch);
  return *this;
}

Options& Options::clear(std::string_view path) {
  const std::vector<const Descriptor*> fields = fields_of(block_->message->GetDescriptor(), path);
  Message* inner = own_block().document->root.get();
  for (const Descriptor* field : fields) {
    if (field == fields.back() || field->is_repeated()) {
      inner->GetReflection()->ClearField(inner, field);
      break;
    }
    if (!inner->GetReflection()->HasField(*inner, field)) break;
    inner = &new_block(*inner, *field);
  }
  return *this;
}

Options Options::at(const Location& where) const {
  Options placed = *this;
  Block& block = placed.own_block();
  block.document->file = where.file;
  block.lines = nullptr;
  block.line = where.line;
  return placed;
}

std::string Options::str() const {
  std::string text;
  MINI_CHECK(protobuf::TextFormat::PrintToString(*block_->message, &text));
  return text;
}

std::string Options::line() const {
  protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseUtf8StringEscaping(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  MINI_CHECK(printer.PrintToString(*block_->message, &text));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::vector<std::string> Options::fields() const {
  return field_names(*block_->message->GetDescriptor());
}

Options Options::blank(std::string_view path) const {
  const protobuf::Descriptor* type =
      fields_of(block_->message->GetDescriptor(), path).back()->message_type();
  if (type == nullptr)
    mini::refuse(cat("the option ", path, " is not a block"), "give it a plain value");
  return empty_block(std::string(type->full_name()), block_->document->file);
}

// Both forms of a layer have the same names for the same blocks. Fillers would only slow the
// loading, and an engine may be one that the reader was built without. A fork's or a plugin's
// filler stays, since its presence may mean something.
Options LayerSpec::deployed_blocks() const {
  Options layer = Options::layer();
  for (const Descriptor* block : present_in(*options.block().message)) {
    const std::string block_name(block->name());
    if (!block_name.ends_with("_param") || block_name == "transform_param" ||
        block_name == "loss_param" || block->number() >= kFirstHintNumber)
      continue;
    const Options given = options.child(block_name);
    layer.set(block_name, given);
    for (const Descriptor* field : present_in(*given.block().message)) {
      const std::string field_name(field->name());
      const bool caffes = std::max(block->number(), field->number()) < kFirstDeclaredNumber;
      const bool fills_weights = field_name.ends_with("filler") && field_name != "data_filler";
      if (field->number() >= kFirstHintNumber ||
          (caffes && (fills_weights || field_name == "engine")))
        layer.clear(cat(block_name, '.', field_name));
    }
  }
  return layer;
}

}  // namespace mini
