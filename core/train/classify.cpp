#include "core/train/classify.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/blob_file.h"
#include "core/data/image_source.h"
#include "core/train/confusion.h"

namespace mini {
namespace {

[[noreturn]] void refuse(const std::string& message, const std::string& help) {
  throw Error({.code = Code::usage, .message = message, .help = help});
}

Image read_at_size(const std::string& file, const Shape& shape) {
  try {
    const Image image =
        decode_image(read_file(file, "image"), shape[0] == 1 ? Colour::grey : Colour::colour);
    return resize_image(image, shape[1], shape[2]);
  } catch (Error& error) {
    error.where = {file};
    throw;
  }
}

void require_images(const Shape& shape, const std::string& blob) {
  if (shape.rank() == 4 && (shape[1] == 1 || shape[1] == 3)) return;
  refuse(cat(blob, " has the shape ", shape, ", which is not that of grey or colour images"),
         "give it an array with --input");
}

class Files : public ImageReader {
 public:
  Files(std::vector<std::string> files, Shape shape)
      : files_(std::move(files)), shape_(std::move(shape)) {}

  std::string name() const override { return "the command line"; }
  int64_t size() const override { return std::ssize(files_); }
  std::string key(int64_t i) const override { return files_[i]; }
  Image read(int64_t i) const override { return read_at_size(files_[i], shape_); }

 private:
  std::vector<std::string> files_;
  Shape shape_;
};

// The first bottom of the judge, or else the net's last output.
int scores_of(const Net& net) {
  const Node* judge = find_judge(net);
  const int id = judge != nullptr ? judge->bottoms[0].id
                                  : *std::max_element(net.outputs.begin(), net.outputs.end());
  const Shape& shape = net.values[id].shape;
  if (shape.rank() >= 2 && shape.count(2) == 1) return id;
  refuse(
      cat(net.values[id].name, " has the shape ", shape, ", which is not one score for each class"),
      "write the net's outputs as arrays, with --input and --out");
}

void add_rows(const Net& net, int id, const Array& scores, std::vector<std::vector<float>>& rows) {
  const bool normalised = net.nodes[net.values[id].producer].spec.type == "Softmax";
  for (auto first = scores.values.begin(); first != scores.values.end(); first += scores.shape[1]) {
    std::vector<float>& row = rows.emplace_back(first, first + scores.shape[1]);
    if (normalised) continue;
    const float largest = *std::max_element(row.begin(), row.end());
    for (float& x : row) x = std::exp(x - largest);
    const float sum = std::accumulate(row.begin(), row.end(), 0.0F);
    for (float& x : row) x /= sum;
  }
}

// [C, H, W], with H and W at least those of `shape`.
Array mean_image(const std::string& given, const Shape& shape) {
  std::vector<float> values;
  for (const std::string& word : split(given, ',')) {
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, values.emplace_back()).ptr == end) continue;
    Array mean = read_blob_file(given, "mean file");
    if (mean.shape.rank() == 4 && mean.shape[0] == 1) mean.shape = mean.shape.slice(1);
    if (mean.shape.rank() == 3 && mean.shape[0] == shape[0] && mean.shape[1] >= shape[1] &&
        mean.shape[2] >= shape[2])
      return mean;
    refuse(cat("the mean has the shape ", mean.shape, ", and the net's input ", shape),
           "give the mean that the net was trained with");
  }
  if (values.size() > 1 && std::ssize(values) != shape[0])
    refuse(cat("--mean has ", values.size(), " numbers, and the net's input ",
               counted(shape[0], "channel")),
           "give one for each, in the order B, G, R");
  Array mean = Array::zeros(shape);
  for (int64_t i = 0; i < shape.count() && !values.empty(); ++i)
    mean.values[i] = values[i / shape.count(1) % std::ssize(values)];
  return mean;
}

Array prepared(const std::string& file, const Shape& shape, const Array& mean, float scale) {
  const Image image = read_at_size(file, mean.shape);
  const auto* pixels = static_cast<const uint8_t*>(image.pixels);
  Array array{Shape{1} + shape};
  for (int64_t c = 0; c < shape[0]; ++c) {
    for (int64_t y = 0; y < shape[1]; ++y) {
      for (int64_t x = 0; x < shape[2]; ++x) {
        const int64_t at =
            (y + (image.height - shape[1]) / 2) * image.width + x + (image.width - shape[2]) / 2;
        array.values.push_back((static_cast<float>(pixels[at * shape[0] + c]) -
                                mean.values[c * mean.shape.count(1) + at]) *
                               scale);
      }
    }
  }
  return array;
}

}  // namespace

Classified classify(Model& model, const std::vector<std::string>& files,
                    const std::string& class_file, const Preparation& preparation) {
  for (const std::string& file : files) require_exists(file, "image");
  const Net& net = model.net();
  const auto count = std::count_if(net.nodes.begin(), net.nodes.end(),
                                   [](const Node& node) { return node.source != nullptr; });
  const auto* dataset = dynamic_cast<const ImageSource*>(net.nodes[0].source.get());
  if (count + std::ssize(net.inputs()) != 1 || (dataset == nullptr && !net.nodes[0].is_input))
    refuse("the net does not start with one source of images",
           "give its inputs as arrays, with --input");
  const Value& input = net.values[0];
  require_images(input.shape, input.name);
  const int scores = scores_of(net);
  model.request.kept_values.push_back(scores);

  Classified result{class_names(net, net.values[scores].shape[1], class_file)};
  std::vector<std::vector<float>>& rows = result.probabilities;
  if (dataset == nullptr) {
    const Array mean = mean_image(preparation.mean, input.shape.slice(1));
    Runner& runner = model.start();
    for (const std::string& file : files) {
      model.evaluate({{input.name, prepared(file, input.shape.slice(1), mean,
                                            static_cast<float>(preparation.scale.value_or(1)))}});
      add_rows(net, scores, runner.value(scores), rows);
    }
    return result;
  }
  if (!preparation.mean.empty() || preparation.scale)
    refuse("this net's data layer has its own mean and scale", "remove --mean and --scale");
  model.replace_source(
      0, dataset->with_images(std::make_shared<Files>(files, dataset->whole_shape())));
  Runner& runner = model.start();
  while (rows.size() < files.size()) {
    model.evaluate({});
    add_rows(net, scores, runner.value(scores), rows);
  }
  rows.resize(files.size());  // the last batch starts over
  return result;
}

}  // namespace mini
