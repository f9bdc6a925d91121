#include "tools/predict/predictor.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/export/passes.h"
#include "core/model/class_names.h"
#include "tools/common/command_line.h"
#include "tools/predict/input_recipe.h"

namespace mini {
namespace {

constexpr int64_t kLeastBatch = 16;  // for a deploy net, whose own is often 1
constexpr int64_t kPaletteSize = 256;

// The scores that the last Accuracy reads, or else the last loss that wants class scores.
std::string judged_blob(const DeployNet& net) {
  for (const bool loss : {false, true}) {
    for (auto layer = net.layers.rbegin(); layer != net.layers.rend(); ++layer) {
      const LayerTraits traits = layer->source.traits();
      if (traits.scores_classes && traits.is_loss == loss && !layer->source.bottoms.empty())
        return layer->source.bottoms[0];
    }
  }
  return "";
}

// Those scores, after their softmax if they have one. Without them, the last output.
int scores_of(const Net& net, const std::vector<std::string>& outputs, const std::string& judged) {
  std::pair<bool, int> best(false, -1);
  for (const std::string& output : outputs) {
    const int id = net.value_named(output);
    const Node& maker = net.nodes[net.values[id].producer];
    if (maker.spec.traits().picks_classes) {
      best = std::max(best, {false, maker.bottoms[0].id});
    } else {
      best = std::max(best, {output == judged || (maker.spec.traits().gives_probabilities &&
                                                  maker.spec.bottoms[0] == judged),
                             id});
    }
  }
  const Value& scores = net.values[best.second];
  if (scores.shape.rank() == 4 || (scores.shape.rank() >= 2 && scores.shape.count(2) == 1))
    return best.second;
  usage_error(cat(scores.name, " has the shape ", scores.shape,
                  ", which is neither a row of scores nor an image"),
              "write the net's outputs as arrays, with --input and --out");
}

Predictor::Kind kind_of_answers(const Net& net, int scores, bool regression) {
  const Value& value = net.values[scores];
  const Node& maker = net.nodes[value.producer];
  if (maker.spec.traits().gives_boxes) return Predictor::Kind::boxes;
  const bool is_sigmoid =
      maker.tops[0].bounds == std::array{0.0F, 1.0F} && !maker.spec.traits().gives_probabilities;
  const bool alone = regression || is_sigmoid || value.shape[1] == 1;
  if (value.shape.count(2) == 1) return alone ? Predictor::Kind::values : Predictor::Kind::ranking;
  const bool is_share = !regression && value.shape[1] == 1 && is_sigmoid;
  return is_share || (!alone && value.shape[1] <= kPaletteSize) ? Predictor::Kind::mask
                                                                : Predictor::Kind::maps;
}

// Whether the net takes an input of that shape, and gives a row of scores for each of its rows.
bool takes(const Net& net, const Shape& shape, int scores) {
  try {
    const Shape given = net.reshape(net, {{net.inputs()[0], shape}}).values[scores].shape;
    return given[0] == shape[0] && given[1] == net.values[scores].shape[1];
  } catch (const Error&) {
    return false;
  }
}

// The least power of two by which the sides may differ from the net's own, or 0 if there is none.
int64_t step_of_sides(const Net& net, const Shape& input, int scores) {
  for (int64_t step = 1; step <= 128; step *= 2) {
    const auto fits = [&](int64_t steps) {
      return takes(net, input.with(2, input[2] + steps * step).with(3, input[3] + steps * step),
                   scores);
    };
    if (fits(1) && fits(2) && fits(3)) return step;
  }
  return 0;
}

void read_from_source(DeployNet& deploy, const std::string& name, int64_t batch_size) {
  DeployLayer& layer = *std::ranges::find(deploy.layers, "Input", &DeployLayer::type);
  layer = layer.derive({name, "Data", {}, layer.tops});
  layer.options.set("data_param.batch_size", batch_size);
}

}  // namespace

Predictor::Predictor(const PredictionRequest& request)
    : pictures_(std::make_shared<Pictures>(request.paths)) {
  DeployNet deploy = DeployNet::from(request.net, request.state, request.weights);
  const std::string judged = judged_blob(deploy);
  keep_predictions(deploy, {});
  const bool has_data_layer = std::ranges::any_of(deploy.layers, [](const DeployLayer& layer) {
    return !layer.source.traits().dataset_block.empty();
  });
  replace_data_layers(deploy, {}, false);
  const Net net = Net::build(deploy.prototxt(), {.trained = deploy.trained});
  if (request.weights.empty() && !net.params.empty())
    usage_error("the net has weights, and no file gives them", "add --weights FILE.caffemodel");
  if (net.inputs().size() != 1)
    usage_error("the net does not start with one source of images", kGiveArrays);
  const Value& input = net.values[net.inputs()[0]];
  ImageRecipe recipe = recipe_for(deploy, input, has_data_layer, pictures_->has_files(), request);

  const int scores = scores_of(net, deploy.outputs, judged);
  regression_ = deploy.recipe.regression;
  kind_ = kind_of_answers(net, scores, regression_);
  const Options& maker_options = net.nodes[net.values[scores].producer].spec.options;
  const int64_t channels =
      kind_ == Kind::boxes ? maker_options.child("detection_output_param").integer("num_classes")
                           : net.values[scores].shape[1];
  classes_ =
      class_names(deploy.recipe, kind_ == Kind::mask ? std::max<int64_t>(channels, 2) : channels,
                  request.class_file);

  std::optional<int64_t> step;
  if (kind_ == Kind::mask || kind_ == Kind::maps) {
    recipe = uncropped(recipe);
    step = step_of_sides(net, input.shape, scores);
  }
  fitted_ = std::make_shared<FittedPictures>(pictures_, recipe, step);

  // An answer must not depend on what else is in its batch.
  const bool single = fitted_->varies() || std::ranges::any_of(net.nodes, &Node::mixes_rows);
  const int64_t usual =
      has_data_layer ? input.shape[0] : std::max(input.shape[0], step ? 1 : kLeastBatch);
  batch_size_ = single ? 1 : std::min(request.batch_size.value_or(usual), pictures_->size());
  if (kind_ != Kind::boxes && !takes(net, input.shape.with(0, batch_size_), scores))
    batch_size_ = input.shape[0];
  require_own_turns(deploy);
  const std::string source = deploy.unused_name("images");
  read_from_source(deploy, source, batch_size_);

  // The best class is found on the device, and from the scores as the loss saw them.
  std::string answers = net.values[scores].name;
  if (kind_ == Kind::mask) {
    const Node& maker = net.nodes[net.values[scores].producer];
    const std::string ranked =
        maker.spec.traits().gives_probabilities ? maker.spec.bottoms[0] : answers;
    answers = deploy.unused_name("mask");
    DeployLayer layer = deploy.layers.back().derive(
        {answers, channels > 1 ? "ArgMax" : "Threshold", {ranked}, {answers}});
    channels > 1 ? layer.options.set("argmax_param.axis", 1)
                 : layer.options.set("threshold_param.threshold", 0.5);
    deploy.layers.push_back(layer);
  }

  model_.emplace(deploy.prototxt(),
                 NetRequest{.trained = deploy.trained,
                            .sources = {{source, std::make_shared<ImageSource>(
                                                     fitted_, nullptr, fitted_->sampling())}}},
                 request.weights, request.settings);
  model_->loading().require_complete("give the weights that were trained with this net");
  answers_ = kind_ == Kind::mask ? model_->net().value_named(answers) : scores;
  model_->request.kept_values.push_back(answers_);
}

void Predictor::run(const std::function<void(const std::vector<Answer>&)>& take,
                    const std::function<void(const Report&)>& skip) {
  BatchRunner& runner = model_->start();
  for (int64_t first = 0; first < pictures_->size(); first += batch_size_) {
    Array all;
    std::optional<Report> fault;
    try {
      runner.run();
      runner.drain();
      all = runner.value(answers_);
    } catch (Error& error) {
      if (batch_size_ == 1) pictures_->blame(first, error);
      if (batch_size_ > 1 || error.code != Code::record_invalid) throw;
      fault = error;  // such as a size that the net does not take
      runner.seek(first + 1);
    }
    if (!fault && kind_ < Kind::mask && all.shape.count(2) != 1) {
      fault = {.code = Code::record_invalid,
               .message = cat("the image gives scores of the shape ", all.shape,
                              ", and not one for each class"),
               .help = "scale it to the size of the net's images"};
      pictures_->blame(first, *fault);
    }

    std::vector<Answer> answers;
    for (int64_t i = first; i < std::min(first + batch_size_, pictures_->size()); ++i) {
      const std::optional<Report> problem = fitted_->take_problem(i);
      if (problem || fault) {
        skip(problem ? *problem : *fault);
        continue;
      }
      const auto row = all.values.begin() + (i - first) * all.shape.count(1);
      answers.push_back({i, {all.shape.slice(1), {row, row + all.shape.count(1)}}});
    }
    take(answers);
  }
}

}  // namespace mini
