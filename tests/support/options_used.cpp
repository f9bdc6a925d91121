#include "tests/support/options_used.h"

#include "core/base/text.h"
#include "core/config/document.h"

namespace mini {
namespace {

using Descriptor = protobuf::FieldDescriptor;

std::string default_of(const Descriptor& field) {
  if (field.cpp_type() == Descriptor::CPPTYPE_ENUM && !field.is_repeated())
    return std::string(field.default_value_enum()->name());
  if (!field.has_default_value()) return "";
  switch (field.cpp_type()) {
    case Descriptor::CPPTYPE_INT32: return cat(field.default_value_int32());
    case Descriptor::CPPTYPE_UINT32: return cat(field.default_value_uint32());
    case Descriptor::CPPTYPE_INT64: return cat(field.default_value_int64());
    case Descriptor::CPPTYPE_FLOAT: return exact(field.default_value_float());
    case Descriptor::CPPTYPE_BOOL: return field.default_value_bool() ? "true" : "false";
    default: return std::string(field.default_value_string());
  }
}

}  // namespace

std::vector<OptionUse> options_used(const Options& prototxt) {
  const Document& document = *prototxt.block().document;
  std::vector<OptionUse> uses;
  for (const auto& entry : document.asked) {
    const Descriptor& block = *entry.first;
    if (block.containing_type()->name() != "LayerParameter" || !block.name().ends_with("_param"))
      continue;
    for (const auto& [field, use] : document.asked) {
      if (field->containing_type() != block.message_type()) continue;
      uses.push_back({std::string(block.name()), field->index(), std::string(field->name()),
                      default_of(*field), use.hint, use.found_absent, use.took_default});
    }
  }
  return uses;
}

}  // namespace mini
