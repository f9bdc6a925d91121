// A trained model knows how it is fed.
#include <gmock/gmock.h>

#include <filesystem>
#include <regex>

#include "core/base/files.h"
#include "core/config/prototxt.h"
#include "core/formats/codecs.h"
#include "core/formats/npy.h"
#include "core/model/weights_file.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"
#include "tools/predict/predictor.h"

namespace mini {
namespace {

using testing::HasSubstr;
using testing::Not;

using Recipes = InFolder;

const Settings kCpu{.device = DeviceChoice::cpu, .deterministic = true};
const char* const kClasses[] = {"elm", "fir", "oak"};

// FOLDER/CLASS/K.png, of several sizes unless `square`. Each class is brighter in one channel.
void write_photos(const std::string& folder, bool square, int seed) {
  for (int i = 0; i < 12; ++i) {
    const int height = square ? 20 : 18 + 5 * (i % 3);
    const int width = square ? 20 : 30 - 3 * (i % 4);
    std::vector<uint8_t> pixels(3 * height * width);
    for (int k = 0; k < std::ssize(pixels); ++k)
      pixels[k] = Random{}.fork(seed + i).below(k, 150) + (k % 3 == i % 3 ? 100 : 0);
    write_file(cat(folder, '/', kClasses[i % 3], '/', i / 3, ".png"),
               png_bytes(3, height, width, pixels));
  }
}

std::string data_layer(const char* phase, const std::string& source, const std::string& transform,
                       int batch = 4) {
  return cat("layer { name: 'data' type: 'Data' top: 'data' top: 'label' include { phase: ", phase,
             " } data_param { source: '", source, "' batch_size: ", batch, " } ",
             transform.empty() ? "" : "transform_param { " + transform + " }", " }\n");
}

const std::string kHead =
    "layer { name: 'score' type: 'InnerProduct' bottom: 'data' top: 'score' inner_product_param { "
    "num_output: 3 weight_filler { type: 'xavier' } } }\n"
    "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'label' top: 'loss' top: "
    "'prob' }\n"
    "layer { name: 'accuracy' type: 'Accuracy' bottom: 'score' bottom: 'label' top: 'accuracy' "
    "include { phase: TEST } }\n";

void must(const std::string& command) {
  const Outcome outcome = shell(command);
  ASSERT_EQ(outcome.status, 0) << command << '\n' << outcome.err;
}

void train_on(const std::string& conversion, const std::string& transform, bool square = false,
              const std::string& middle = "", int iterations = 2) {
  shell("rm -rf set run_* photos held");
  write_photos("photos", square, 0);
  write_photos("held", square, 100);
  must("mini_data folders photos set --val held --keep-order " + conversion);
  write_file("net.prototxt",
             data_layer("TRAIN", "set/train_lmdb", transform + " mirror: true", 12) +
                 data_layer("TEST", "set/val_lmdb", transform) + middle + kHead);
  write_solver(
      cat("base_lr: 0.001 test_whole_set: true test_interval: 100 max_iter: ", iterations));
  train(kCpu);
  std::filesystem::rename(cat("run_iter_", iterations, ".caffemodel"), "run.caffemodel");
}

struct Classified {
  std::vector<std::string> classes;
  std::vector<std::vector<float>> scores;
};

Classified answers(const std::string& model, const std::string& weights,
                   const std::vector<std::string>& files) {
  Predictor predictor({.net = read_prototxt(Prototxt::net, model),
                       .weights = {weights},
                       .settings = kCpu,
                       .paths = files});
  Classified all{predictor.classes()};
  const auto keep = [&](const std::vector<Predictor::Answer>& batch) {
    for (const Predictor::Answer& answer : batch) all.scores.push_back(answer.values.values);
  };
  predictor.run(keep, [](const Report& report) { throw Error(report); });
  return all;
}

TEST_F(Recipes, AnImageGetsOneAnswerAsARecordAsAFileAndThroughAnExport) {
  const std::tuple<const char*, const char*, bool> cases[] = {
      {"--size 12x16", "scale: 0.01 mean_value: [100, 110, 120]", false},
      {"--short-side 14 --jpeg 60", "scale: 0.01 mean_value: 99 crop_size: 11", false},
      {"--size 14 --grey", "scale: 0.01 mean_file: 'set/mean.binaryproto' crop_size: 10", false},
      {"", "scale: 0.01 crop_size: 8 random_resized_crop { test_side: 0.6 }", false},
      {"--size 13",
       "rgb: true mean_value: [90, 110, 130] std_value: [50, 70, 90] crop_size: 14 pad: 1 "
       "random_rotation: 9",
       false},
      {"", "scale: 0.01 mean_value: 80.5 crop_size: 22 pad: 2", true}};
  for (const auto& [conversion, transform, square] : cases) {
    SCOPED_TRACE(transform);
    train_on(conversion, transform, square);
    must("mini_run --model net.prototxt --weights run.caffemodel --device cpu --out o");
    const std::vector<float> records = read_npy("o/prob.npy").values;  // of elm/0 to elm/3
    std::filesystem::remove_all("set");
    must("mini_export --model net.prototxt --weights run.caffemodel --out plain.prototxt");
    must(
        "mini_export --model net.prototxt --weights run.caffemodel --out raw.prototxt "
        "--raw-inputs");
    for (const auto& [model, weights] : {std::pair("net", "run"), std::pair("plain", "plain"),
                                         std::pair("raw", "raw"), std::pair("plain", "run")}) {
      const Classified got = answers(cat(model, ".prototxt"), cat(weights, ".caffemodel"),
                                     {"held/elm/0.png", "held/elm/1.png"});
      EXPECT_THAT(got.classes, testing::ElementsAreArray(kClasses));
      for (int i = 0; i < 6; ++i)
        EXPECT_NEAR(got.scores[i / 3][i % 3], records[i], 1e-5) << model << ' ' << weights;
    }
  }
}

TEST_F(Recipes, AnExportStatesEveryStepAndOnnxHoldsThem) {
  train_on("--short-side 16", "scale: 0.5 mean_value: 7 crop_size: 8 random_resized_crop { }");
  EXPECT_THAT(shell("mini_export --model net.prototxt --weights run.caffemodel --out net.onnx").err,
              HasSubstr("] Input data [4, 3, 8, 8]: take the pixels as BGR, 0 to 255; scale the "
                        "shorter side to 16, bilinearly; crop the central square "
                        "of 0.875 times the shorter side, and scale it to 8 x 8; subtract (7); "
                        "multiply by 0.5\n"));
  const std::string recipe =
      R"({"version":2,"classes":["elm","fir","oak"],"regression":false,"inputs":[{"blob":"data","shape":[3,8,8],"pixels":true,"floats":false,)"
      R"("colour":"BGR","height":0,"width":0,"short_side":16,"jpeg_quality":0,"pad":0,"crop_size":8,"crop_share":0.875,"net_scales":false,"scale":0.5,"deviation":[],"reorders":false,"mean":[7.0]}]})";
  EXPECT_EQ(WeightsNotes::read("run.caffemodel").recipe, recipe);
  EXPECT_THAT(read_file("net.onnx", "export"), HasSubstr(recipe));
  EXPECT_EQ(error_from([] { Recipe::from_json(R"({"version":3})", "w"); }).message,
            "the recipe has version 3, and this minitrain reads up to 2");
  const std::string first =
      std::regex_replace(std::regex_replace(recipe, std::regex(R"("deviation.*false,)"), ""),
                         std::regex(":2,"), ":1,");
  EXPECT_EQ(Recipe::from_json(first, "w").json(), recipe);
  EXPECT_EQ(error_from([] { Recipe::from_json(R"({"version":1,"classes":3})", "w"); }).code,
            Code::file_corrupt);
}

TEST_F(Recipes, ATestTakesFromTheWeightsWhatItsNetAndItsDatasetLeaveUnsaid) {
  train_on("--size 12", "scale: 0.01 mean_value: 100 crop_size: 10", false, "", 60);
  const std::string test = "mini_test --weights run.caffemodel --device cpu --model ";
  const auto score = [&](const char* net) {
    return shell(test + net + " 2>&1 | grep -o '[a-z]* = .*' | head -2").out;
  };
  must("mini_data folders held fresh --val-share 0 --keep-order");
  write_file("bare.prototxt", data_layer("TEST", "fresh/train_lmdb", "") + kHead);
  ASSERT_THAT(score("net.prototxt"), HasSubstr("accuracy = 1\nloss = "));
  EXPECT_EQ(score("bare.prototxt"), score("net.prototxt"));
  EXPECT_THAT(shell(test + "bare.prototxt").err, Not(HasSubstr("does not prepare")));
  write_file("other.prototxt", data_layer("TEST", "fresh/train_lmdb", "crop_size: 10") + kHead);
  EXPECT_THAT(shell(test + "other.prototxt").err,
              HasSubstr("Layer data does not prepare images as in training"));

  // Without elm, this set's 0 and 1 are fir and oak.
  must("rm -r held/elm && mini_data folders held two --val-share 0");
  write_file("two.prototxt", data_layer("TEST", "two/train_lmdb", "") + kHead);
  const Outcome matched = shell(test + "two.prototxt");
  EXPECT_THAT(matched.err, HasSubstr("The classes of two/train_lmdb are matched by name, since "
                                     "label 0 is fir in two/classes.txt, and was elm in training"));
  EXPECT_THAT(matched.err, HasSubstr("accuracy = 1\n"));
  write_file("two/classes.txt", "fir\nyew\n");
  EXPECT_THAT(shell(test + "two.prototxt").error(),
              HasSubstr("because  training had no class yew\n"));
}

TEST_F(Recipes, AnAnswerDoesNotDependOnItsBatch) {
  train_on("--size 6", "scale: 0.01", false,
           "layer { name: 'pool' type: 'Pooling' bottom: 'data' top: 'data' pooling_param { pool: "
           "AVE global_pooling: true } }\n"
           "layer { name: 'norm' type: 'BatchNorm' bottom: 'data' top: 'data' batch_norm_param { "
           "use_global_stats: false } }\n",
           400);
  const Classified got = answers("net.prototxt", "run.caffemodel",
                                 {"held/elm/0.png", "held/fir/0.png", "held/oak/0.png"});
  must("mini_export --model net.prototxt --weights run.caffemodel --out out.prototxt");
  EXPECT_THAT(read_file("out.prototxt", "net"), Not(HasSubstr("BatchNorm")));
  const Classified exported = answers("out.prototxt", "out.caffemodel", {"held/fir/0.png"});
  for (int c = 0; c < 3; ++c) {
    EXPECT_GT(got.scores[c][c], 0.5);  // and so the likeliest
    EXPECT_NEAR(exported.scores[0][c], got.scores[1][c], 1e-5);
  }
  replace_in("net.prototxt", "batch_size: 4", "batch_size: 1");
  EXPECT_THAT(shell("mini_test --model net.prototxt --weights run.caffemodel --device cpu").err,
              HasSubstr("accuracy = 1\n"));
}

TEST_F(Recipes, ScoresAreShownAsWhatTheyAre) {
  write_file("a.png", png_bytes(3, 1, 1, {3, 0, 1}));
  write_file("list.txt", "a.png 0\n");
  const auto printed = [](const std::string& tail) {
    write_file("net.prototxt",
               "layer { name: 'in' type: 'ImageData' top: 'x' top: 'label' image_data_param { "
               "source: 'list.txt' } }\n"
               "layer { name: 'flat' type: 'Flatten' bottom: 'x' top: 'y' }\n" +
                   tail);
    return shell("mini_run --model net.prototxt --device cpu a.png").out;
  };
  const auto loss = [](const char* type) {
    return cat("layer { type: '", type, "' bottom: 'y' bottom: 'label' }");
  };
  EXPECT_EQ(printed(loss("SoftmaxWithLoss")), "a.png\n  0.8438  2\n  0.1142  0\n  0.0420  1\n");
  EXPECT_EQ(printed(loss("SigmoidCrossEntropyLoss")),
            "a.png\n  0.9526  2\n  0.7311  0\n  0.5000  1\n");
  EXPECT_EQ(printed(loss("EuclideanLoss")), "a.png\n  1.0000  0\n  0.0000  1\n  3.0000  2\n");
  EXPECT_EQ(printed("layer { type: 'TanH' bottom: 'y' top: 'z' }"),
            "a.png\n  0.9951  2\n  0.7616  0\n  0.0000  1\n");
  write_file("classes.txt", "ant\r\n\r\nbee\r\n");
  EXPECT_EQ(printed(loss("HingeLoss")), "a.png\n  3.0000  2\n  1.0000  ant\n  0.0000  bee\n");
}

TEST_F(Recipes, ArraysKeepTheirOrderOfChannelsAndOtherNumbersTakeNoImage) {
  write_file("red.png", png_bytes(3, 2, 2, {200, 0, 0, 200, 0, 0, 200, 0, 0, 200, 0, 0}));
  for (const float level : {200.0F, 0.5F}) {
    Array images = Array::zeros({6, 3, 2, 2});  // in RGB: red, green, blue and again
    for (int i = 0; i < 24; ++i) images.values[i / 4 * 12 + i / 4 % 3 * 4 + i % 4] = level;
    write_npy("x.npy", images);
    write_npy("y.npy", {{6}, {0, 1, 2, 0, 1, 2}});
    must("rm -rf set && mini_data npy x.npy set --labels y.npy --layout nchw --val-share 0");
    write_file("net.prototxt", data_layer("TRAIN", "set/train_lmdb", "scale: 0.01", 6) +
                                   data_layer("TEST", "set/train_lmdb", "scale: 0.01") + kHead);
    write_solver("max_iter: 30");
    train(kCpu);
    const auto red = [] {
      return answers("net.prototxt", "run_iter_30.caffemodel", {"red.png"}).scores[0][0];
    };
    if (level > 1) {
      EXPECT_GT(red(), 0.9);
    } else {
      EXPECT_EQ(error_from(red).message,
                "the net was trained on numbers that are not pixels from 0 to 255");
    }
  }
}

TEST_F(Recipes, NoAnswerComesFromALayerWithoutItsWeights) {
  train_on("--size 6", "scale: 0.01");
  EXPECT_THAT(shell("mini_run --model net.prototxt held/elm/0.png").error(),
              HasSubstr("add --weights FILE.caffemodel"));
  replace_in(
      "net.prototxt", "layer { name: 'score'",
      "layer { name: 'gain' type: 'Scale' bottom: 'data' top: 'data' }\nlayer { name: 'score'");
  EXPECT_EQ(
      error_from([] { answers("net.prototxt", "run.caffemodel", {"held/elm/0.png"}); }).message,
      "the weights hold nothing for layer gain");
}

}  // namespace
}  // namespace mini
