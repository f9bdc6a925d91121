// From images to a net's answers, by the same steps as an export of that net.
#pragma once

#include "core/model/model.h"
#include "tools/predict/fitted_pictures.h"

namespace mini {

struct PredictionRequest {
  Options net;
  std::vector<std::string> weights;
  NetState state;
  Settings settings;
  std::vector<std::string> paths;  // files, folders, lists and datasets
  std::string class_file;
  std::optional<int64_t> batch_size;

  // For a net with an Input layer, in place of what its weights say.
  std::string mean;       // a file, or a number for each channel: "104,117,123"
  std::string deviation;  // numbers alone
  std::optional<double> scale;
  bool rgb = false;

  bool tells_recipe() const { return !(mean + deviation).empty() || scale || rgb; }
};

class Predictor {
 public:
  enum class Kind : uint8_t {
    ranking,  // a score for each class, of which one is true
    values,   // numbers that stand alone
    mask,     // a class for each pixel
    maps,     // numbers for each pixel
    boxes,    // rows as DetectionOutput gives them
  };

  struct Answer {
    int64_t picture;
    Array values;  // without the batch axis
  };

  explicit Predictor(const PredictionRequest& request);

  // Calls take() for each batch, in order. An image that cannot be used goes to skip() instead.
  void run(const std::function<void(const std::vector<Answer>&)>& take,
           const std::function<void(const Report&)>& skip);

  Kind kind() const { return kind_; }
  bool is_regression() const { return regression_; }
  const std::vector<std::string>& classes() const { return classes_; }
  const Pictures& pictures() const { return *pictures_; }

 private:
  std::shared_ptr<const Pictures> pictures_;
  std::shared_ptr<FittedPictures> fitted_;
  std::optional<Model> model_;
  Kind kind_ = Kind::ranking;
  bool regression_ = false;
  std::vector<std::string> classes_;
  int answers_ = -1;  // a value of the model's net
  int64_t batch_size_ = 1;
};

}  // namespace mini
