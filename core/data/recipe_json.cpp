// The stored forms of a model's recipe and of a dataset's provenance.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/data/recipe.h"

namespace mini {
namespace {

// Floats, so that a mean is written in no more digits than it has.
using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t,
                                  uint64_t, float>;

constexpr int kRecipeVersion = 2;
constexpr int kProvenanceVersion = 1;
constexpr const char* kProvenanceFile = "/provenance.json";

int64_t bounded(const Json& json, const char* key, int64_t most = UINT16_MAX) {
  const auto value = json.at(key).get<double>();
  if (!(value >= 0 && value <= static_cast<double>(most)))
    throw std::out_of_range(cat(key, " is ", value));
  return static_cast<int64_t>(value);
}

// Calls read(json), and throws file-corrupt for whatever is wrong with it.
template <class Read>
auto parse(const std::string& text, const std::string& file, const char* what, int version,
           const Read& read) {
  try {
    constexpr int kDeepest = 6;  // copying a value recurses
    const Json json =
        Json::parse(text, [](int depth, Json::parse_event_t, Json&) { return depth < kDeepest; });
    if (const int64_t found = bounded(json, "version"); found > version)
      refuse_file(
          file,
          cat("the ", what, " has version ", found, ", and this minitrain reads up to ", version),
          "update minitrain");
    return read(json);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    refuse_file(file, cat("the ", what, " in ", file, " is damaged: ", error.what()),
                "copy the file again");
  }
}

void put(const Decoding& d, Json& json) {
  json.update({{"colour", d.grey  ? "grey"
                          : d.rgb ? "RGB"
                                  : "BGR"},
               {"height", d.height},
               {"width", d.width},
               {"short_side", d.short_side},
               {"jpeg_quality", d.jpeg_quality}});
}

Decoding decoding_in(const Json& json) {
  const Decoding d{bounded(json, "height", kMostRecordValues),
                   bounded(json, "width", kMostRecordValues),
                   bounded(json, "short_side"),
                   json.at("colour") == "grey",
                   json.at("colour") == "RGB",
                   static_cast<int>(bounded(json, "jpeg_quality", 100))};
  if ((d.height == 0) != (d.width == 0)) throw std::out_of_range("one side is 0");
  return d;
}

Json json_of(const ImageRecipe& input) {
  const Transform& t = input.transform;
  Json json{{"blob", input.blob},
            {"shape", input.usual.dims()},
            {"pixels", input.pixels},
            {"floats", input.floats}};
  put(input.decoding, json);
  json.update({{"pad", t.crop.pad},
               {"crop_size", t.crop.size},
               {"crop_share", t.crop.resized ? t.crop.resized->test_side : 0.0F},
               {"net_scales", input.net_scales},
               {"scale", t.scale},
               {"deviation", t.deviations},
               {"reorders", t.rgb},
               {"mean", t.mean_image ? t.mean_image->values : t.mean_values}});
  if (t.mean_image)
    json.update({{"mean_shape", t.mean_image->shape.dims()},
                 {"mean_file", std::filesystem::path(t.mean_file).filename().string()}});
  return json;
}

Shape shape_in(const Json& json) {
  Shape shape(json.get<std::vector<int64_t>>());
  if (shape.rank() != 3 || std::ranges::min(shape.dims()) < 1)
    throw std::out_of_range("a shape is no image's");
  return shape;
}

ImageRecipe input_in(const Json& json) {
  ImageRecipe input{.blob = json.at("blob"),
                    .usual = shape_in(json.at("shape")),
                    .decoding = decoding_in(json),
                    .floats = json.at("floats"),
                    .pixels = json.at("pixels"),
                    .net_scales = json.at("net_scales")};
  Transform& t = input.transform;
  t.scale = json.at("scale");
  t.deviations = json.value("deviation", std::vector<float>());  // these two from version 2 on
  t.rgb = json.value("reorders", false);
  t.crop = {.size = bounded(json, "crop_size"), .pad = bounded(json, "pad", 4096)};
  if (const float share = json.at("crop_share"); share > 0 && share <= 1 && t.crop.size > 0)
    t.crop.resized = Crop::Resized{.test_side = share};
  json.at("mean").get_to(t.mean_values);
  if (!json.contains("mean_shape")) return input;
  const Shape shape = shape_in(json.at("mean_shape"));
  if (shape.count() != std::ssize(t.mean_values))
    throw std::out_of_range("the mean has another shape");
  t.mean_image = std::make_shared<Array>(Array{shape, std::exchange(t.mean_values, {})});
  t.mean_file = json.at("mean_file");
  return input;
}

}  // namespace

std::string Recipe::json() const {
  Json all{{"version", kRecipeVersion},
           {"classes", classes},
           {"regression", regression},
           {"inputs", Json::array()}};
  for (const ImageRecipe& input : inputs) all["inputs"].push_back(json_of(input));
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Recipe Recipe::from_json(const std::string& text, const std::string& file) {
  return parse(text, file, "recipe", kRecipeVersion, [](const Json& json) {
    Recipe recipe{.classes = json.at("classes"), .regression = json.at("regression")};
    for (const Json& input : json.at("inputs")) recipe.inputs.push_back(input_in(input));
    return recipe;
  });
}

Provenance Provenance::read(const std::string& database) {
  const std::string path = database + kProvenanceFile;
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return {};
  return parse(read_file(path, "provenance"), path, "provenance", kProvenanceVersion,
               [](const Json& json) {
                 return Provenance{decoding_in(json), json.at("from_files"), json.at("floats"),
                                   json.at("one_size").get<bool>()};
               });
}

void Provenance::write(const std::string& database) const {
  Json json{{"version", kProvenanceVersion},
            {"from_files", from_files},
            {"floats", floats},
            {"one_size", one_size.value_or(false)}};
  put(decoding, json);
  write_file(database + kProvenanceFile, json.dump() + '\n');
}

}  // namespace mini
