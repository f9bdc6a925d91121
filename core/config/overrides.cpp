#include "core/config/overrides.h"

#include <algorithm>
#include <charconv>

#include "core/base/text.h"
#include "core/config/document.h"

namespace mini {
namespace {

using Descriptor = protobuf::FieldDescriptor;
using Message = protobuf::Message;

constexpr std::string_view kFlag = "--set ";

[[noreturn]] void refuse(const std::string& place, const std::string& message,
                         const std::string& help, Code code = Code::config_syntax) {
  throw Error({.code = code, .message = message, .help = help, .where = {place}});
}

// Text needs no quotes, and a list no brackets. With no value the field is removed.
void assign(Message& block, const Descriptor& field, const std::string& value,
            const std::string& place) {
  const protobuf::Reflection& r = *block.GetReflection();
  r.ClearField(&block, &field);
  const bool bare_text =
      field.cpp_type() == Descriptor::CPPTYPE_STRING && value.find_first_of("\"'[") != 0;
  if (value.empty()) return;
  if (bare_text && !field.is_repeated()) return r.SetString(&block, &field, value);
  if (bare_text) {
    for (const std::string& word : split(value, ',')) r.AddString(&block, &field, word);
    return;
  }

  const bool bare_list = field.is_repeated() && !value.starts_with('[');
  const std::unique_ptr<Message> patch(block.New());
  const bool parsed =
      parses_quietly(cat(field.name(), ": ", bare_list ? '[' + value + ']' : value), *patch);
  block.MergeFrom(*patch);
  r.ClearField(patch.get(), &field);
  if (parsed && patch->ByteSizeLong() == 0) return;

  std::vector<std::string> names;
  for (int i = 0; field.enum_type() != nullptr && i < field.enum_type()->value_count(); ++i)
    names.emplace_back(field.enum_type()->value(i)->name());
  refuse(place, cat(field.name(), " cannot be ", value),
         !names.empty() ? "use one of " + join(names)
         : field.message_type() != nullptr
             ? "give a block in braces, or name one of its fields"
             : cat("give ", field.is_repeated() ? "values" : "one value", " of the type ",
                   field.type_name()));
}

// A number after the name of a list of blocks picks one of them, or adds the next.
Message& inner_block(Message& block, const Descriptor& field, const std::vector<std::string>& names,
                     size_t& at, const std::string& place) {
  const protobuf::Reflection& r = *block.GetReflection();
  if (field.message_type() == nullptr)
    refuse(place, cat(field.name(), " is not a block"), "end the path with it");
  if (!field.is_repeated()) return *r.MutableMessage(&block, &field);
  int index = -1;
  const std::string& number = names[++at];
  const int size = r.FieldSize(block, &field);
  const char* end = number.data() + number.size();
  if (std::from_chars(number.data(), end, index).ptr != end || index < 0 || index > size ||
      at + 1 == names.size()) {
    refuse(place, cat(field.name(), " is a list of ", counted(size, "block")),
           cat("name one by its number, up to ", size, ", and then its field: ", field.name(),
               ".0.FIELD"));
  }
  return index == size ? *r.AddMessage(&block, &field)
                       : *r.MutableRepeatedMessage(&block, &field, index);
}

void set_path(Document& document, Message& root, const std::string& path, const std::string& value,
              const std::string& place) {
  const std::vector<std::string> names = split(path, '.');
  if (names.empty()) refuse(place, "the setting names no field", "write LAYER.FIELD=VALUE");
  Message* block = &root;
  for (size_t at = 0; at < names.size(); ++at) {
    const protobuf::Descriptor& type = *block->GetDescriptor();
    const Descriptor* field = type.FindFieldByName(names[at]);
    if (field == nullptr) {
      refuse(place, cat(type.name(), " has no field ", names[at]),
             suggest(names[at], field_names(type),
                     "give the whole path, as in data.data_param.batch_size"));
    }
    if (at + 1 < names.size()) {
      block = &inner_block(*block, *field, names, at, place);
    } else {
      assign(*block, *field, value, place);
      document.set_by[{block, field}] = place;
    }
  }
}

// How much of the path names this layer, with the dot after it; 0 if it names another.
size_t naming(const std::string& path, const Options& layer) {
  std::vector<std::string> starts = {""};
  for (const Options& rule : layer.children("include")) {
    if (rule.has("phase")) starts.push_back(rule.text("phase") + ':');
  }
  for (const std::string& start : starts) {
    const std::string name = start + layer.text("name") + '.';
    if (path.starts_with(name)) return name.size();
  }
  return 0;
}

}  // namespace

Overrides::Overrides(const std::vector<std::string>& settings) {
  for (const std::string& setting : settings) {
    const size_t equals = setting.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw Error({.code = Code::usage,
                   .message = cat(kFlag, setting, " is not a field with its value"),
                   .help = "write --set base_lr=0.1, or --set LAYER.BLOCK.FIELD=VALUE"});
    }
    settings_.push_back(
        {cat(kFlag, setting), setting.substr(0, equals), setting.substr(equals + 1)});
  }
}

Options Overrides::on_solver(const Options& solver) {
  has_solver_ = true;
  if (settings_.empty()) return solver;
  Options copy = solver;
  Document& document = *copy.own_block().document;
  const protobuf::Descriptor& type = *document.root->GetDescriptor();
  known_ = field_names(type);
  for (Setting& setting : settings_) {
    const size_t dot = setting.path.find('.');
    const Descriptor* field = type.FindFieldByName(setting.path.substr(0, dot));
    if (field == nullptr || (dot != std::string::npos && field->message_type() == nullptr))
      continue;
    setting.of_solver = setting.used = true;
    set_path(document, *document.root, setting.path, setting.value, setting.place);
  }
  return copy;
}

// A name may hold dots itself, so the longest that fits is meant.
Options Overrides::on_net(const Options& net) {
  if (std::ranges::all_of(settings_, &Setting::of_solver)) return net;
  const auto [entry, fresh] = nets_.try_emplace(net.block().message, net);
  if (!fresh) return entry->second;
  Document& document = *entry->second.own_block().document;
  Message& root = *document.root;
  const char* list = net.has("layers") ? "layers" : "layer";
  const std::vector<Options> layers = net.children(list);
  for (const Options& layer : layers) known_.push_back(layer.text("name"));

  for (Setting& setting : settings_) {
    size_t longest = 0;
    for (const Options& layer : layers) longest = std::max(longest, naming(setting.path, layer));
    for (int i = 0; !setting.of_solver && longest > 0 && i < std::ssize(layers); ++i) {
      if (naming(setting.path, layers[i]) != longest) continue;
      Message& layer = *root.GetReflection()->MutableRepeatedMessage(
          &root, root.GetDescriptor()->FindFieldByName(list), i);
      set_path(document, layer, setting.path.substr(longest), setting.value, setting.place);
      setting.used = true;
    }
  }
  return entry->second;
}

void Overrides::require_all_used() const {
  for (const Setting& setting : settings_) {
    if (setting.used) continue;
    const size_t dot = setting.path.find('.');
    const std::string name = setting.path.substr(0, dot);
    if (dot == std::string::npos && !has_solver_) {
      refuse(setting.place, cat(name, " is no layer's field, and this command reads no solver"),
             "write --set LAYER.BLOCK.FIELD=VALUE");
    }
    refuse(
        setting.place,
        dot == std::string::npos ? "the solver has no field " + name : "there is no layer " + name,
        suggest(name, known_, "name a field of the solver, or write LAYER.BLOCK.FIELD=VALUE"));
  }
}

Options Overrides::applied(const std::vector<std::string>& settings, const Options& net) {
  Overrides overrides(settings);
  Options changed = overrides.on_net(net);
  overrides.require_all_used();
  return changed;
}

bool Overrides::gave(const Options& block, std::string_view field) {
  return block.where(field).file.starts_with(kFlag);
}

}  // namespace mini
