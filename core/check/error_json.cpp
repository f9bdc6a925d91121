#include "core/check/error_json.h"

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

Json object_of(const Report& r) {
  Json json{{"code", name_of(r.code)}, {"message", r.message}, {"help", r.help}};
  const std::pair<const char*, const std::string&> texts[] = {
      {"because", r.because}, {"layer", r.layer},     {"layer_type", r.layer_type},
      {"blob", r.blob},       {"file", r.where.file}, {"phase", r.phase},
      {"pass", r.pass},       {"source", r.source},   {"record", r.record},
      {"state", r.state}};
  for (const auto& [key, text] : texts) {
    if (!text.empty()) json[key] = text;
  }
  if (r.where.line > 0) json["line"] = r.where.line;
  if (r.index) json["index"] = *r.index;
  if (r.value) json["value"] = number(*r.value);
  if (r.allowed) json["allowed"] = Json::array({number((*r.allowed)[0]), number((*r.allowed)[1])});
  if (r.expected_shape) json["expected_shape"] = *r.expected_shape;
  if (r.actual_shape) json["actual_shape"] = *r.actual_shape;
  if (r.iteration) json["iteration"] = *r.iteration;
  return json;
}

}  // namespace

std::string to_json(const Error& error) {
  Json json = object_of(error);
  for (const Report& report : error.further) json["further"].push_back(object_of(report));
  // Database keys are bytes, and need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace mini
