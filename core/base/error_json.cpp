#include "core/base/error_json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base/text.h"

namespace mini {
namespace {

using Json = nlohmann::ordered_json;

Json number(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  if (value == std::trunc(value) && std::abs(value) < 1e15) return static_cast<int64_t>(value);
  return Json::parse(exact(static_cast<float>(value)));  // 0.1, not 0.10000000149
}

double from_number(const Json& json) {
  return json.is_string() ? std::stod(json.get<std::string>()) : json.get<double>();
}

// The keys that are left out when they do not apply, but for the reals.
template <class SomeReport, class Text, class Optional>
void each_key(SomeReport& r, const Text& text, const Optional& optional) {
  text("because", r.because);
  text("layer", r.layer);
  text("layer_type", r.layer_type);
  text("blob", r.blob);
  text("file", r.where.file);
  text("phase", r.phase);
  text("pass", r.pass);
  text("source", r.source);
  text("record", r.record);
  text("state", r.state);
  text("host", r.host);
  optional("index", r.index);
  optional("expected_shape", r.expected_shape);
  optional("actual_shape", r.actual_shape);
  optional("iteration", r.iteration);
  optional("rank", r.rank);
}

Json object_of(const Report& r) {
  Json json{{"code", name_of(r.code)}, {"message", r.message}, {"help", r.help}};
  each_key(
      r,
      [&](const char* key, const std::string& text) {
        if (!text.empty()) json[key] = text;
      },
      [&](const char* key, const auto& field) {
        if (field) json[key] = *field;
      });
  if (r.where.line > 0) json["line"] = r.where.line;
  if (r.value) json["value"] = number(*r.value);
  if (r.allowed) json["allowed"] = Json::array({number((*r.allowed)[0]), number((*r.allowed)[1])});
  return json;
}

Report report_of(const Json& json) {
  Report r{.code = code_named(json["code"].get<std::string>()),
           .message = json["message"],
           .help = json["help"]};
  each_key(
      r, [&](const char* key, std::string& text) { text = json.value(key, ""); },
      [&](const char* key, auto& field) {
        if (json.contains(key)) json[key].get_to(field.emplace());
      });
  r.denied = kind_of(r.code) == CodeKind::warning;
  r.where.line = json.value("line", 0);
  if (json.contains("value")) r.value = from_number(json["value"]);
  if (json.contains("allowed"))
    r.allowed = {from_number(json["allowed"][0]), from_number(json["allowed"][1])};
  return r;
}

}  // namespace

std::string to_json(const Error& error) {
  Json json = object_of(error);
  for (const Report& report : error.further) json["further"].push_back(object_of(report));
  // Database keys are bytes, and need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Error error_from_json(const std::string& text) {
  Json json = Json::parse(text);
  Error error(report_of(json));
  for (const Json& report : json["further"]) error.further.push_back(report_of(report));
  return error;
}

}  // namespace mini
