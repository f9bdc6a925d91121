// Colour jitter, turns, erasing and blends.
#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "core/base/files.h"
#include "core/data/image_source.h"
#include "core/model/model.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

MINI_ON_EACH_DEVICE(Augmentations);

constexpr const char* kEverything =
    "mirror: true crop_size: 7 random_rotation: 40 random_scale: 0.3 random_erasing: 0.5 "
    "color_jitter { brightness: 0.3 contrast: 0.3 ";

constexpr int kSide = 16;
constexpr int64_t kArea = int64_t{kSide} * kSide;

// An image's first channel is 50 times its mask, which is four blocks.
void write_blocks() {
  Array mask = Array::zeros({1, kSide, kSide});
  Array image = Array::zeros({3, kSide, kSide});
  for (int i = 0; i < kArea; ++i) {
    mask.values[i] = (i / kSide < 6 ? 0.0F : 2.0F) + (i % kSide < 9 ? 0.0F : 1.0F);
    for (int c = 0; c < 3; ++c)
      image.values[c * kArea + i] = 50 * mask.values[i] + static_cast<float>(40 * c);
  }
  write_lmdb("images", 8, [&](int /*i*/) { return Record{image}; });
  write_lmdb("masks", 8, [&](int /*i*/) { return Record{mask}; });
}

std::string blocks_layer(const std::string& transform) {
  return cat("layer { name: 'in' type: 'Data' top: 'x' top: 'label' transform_param { ", transform,
             " } data_param { source: 'images' label_source: 'masks' batch_size: 8 } }");
}

Arrays first_batch(const std::string& net, const Settings& settings, Phase phase = Phase::train) {
  Model model(Options::parse_net(net), {{phase}}, {}, settings);
  model.start();
  return model.evaluate({});
}

TEST_P(Augmentations, MasksFollowTheirImagesInOneLayerOrTwo) {
  write_blocks();
  const std::string turns = "mirror: true random_rotation: 180 random_scale: 0.5";
  const std::string apart =
      cat("layer { name: 'in' type: 'Data' top: 'image' transform_param { ", turns,
          " } data_param { source: 'images' batch_size: 8 } }"
          "layer { name: 'masks' type: 'Data' top: 'mask' data_param { source: 'masks' batch_size: "
          "8 } }"
          "layer { name: 'x' type: 'Power' bottom: 'image' top: 'x' } layer { name: 'label' type: "
          "'Power' bottom: 'mask' top: 'label' }"
          "layer { name: 'c' type: 'Convolution' bottom: 'image' top: 'c' convolution_param { "
          "num_output: 4 kernel_size: 1 } }"
          "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'c' bottom: 'mask' top: 'loss' }");
  for (const std::string& net : {blocks_layer(turns), apart}) {
    const Arrays batch = first_batch(net, settings());
    const std::vector<float>& labels = batch.at("label").values;
    int flat = 0;
    for (int64_t i = 0; i < std::ssize(labels); ++i) {
      const float value = batch.at("x").values[i / kArea * 3 * kArea + i % kArea];
      if (std::fmod(value, 50.0F) != 0) continue;  // a blend, at an edge
      ++flat;
      ASSERT_EQ(value, 50 * labels[i]) << i;
    }
    EXPECT_GT(flat, 8 * kArea * 2 / 3);
    EXPECT_EQ(std::set(labels.begin(), labels.end()), (std::set<float>{0, 1, 2, 3}));
    EXPECT_FALSE(std::equal(labels.begin(), labels.begin() + kArea, labels.begin() + kArea));
  }
}

TEST_P(Augmentations, TheReportAndTheWarningsSeeWhatTheKernelGives) {
  write_blocks();
  const std::string net = blocks_layer(
      cat(kEverything,
          "saturation: 1 hue: 0.5 } rgb: true mean_value: [1, 2, 3] std_value: [4, 5, 6] pad: 2"));
  const Arrays batch = first_batch(net, settings());
  const Net built = net_from(net);
  for (const auto& [top, name] : {std::pair(0, "x"), std::pair(1, "label")}) {
    std::vector<float> rows;
    for (int i = 0; i < 8; ++i) {
      const Array row = built.nodes[0].source->top(i, top);
      rows.insert(rows.end(), row.values.begin(), row.values.end());
    }
    EXPECT_THAT(batch.at(name).values, testing::Pointwise(testing::FloatNear(1e-3), rows));
  }
}

TEST_P(Augmentations, EachKeepsWhatItShould) {
  write_blocks();
  const auto pixels = [](const std::string& transform, Phase phase = Phase::train) {
    return first_batch(blocks_layer(transform), settings(), phase).at("x").values;
  };
  const std::vector<float> plain = pixels("");
  EXPECT_EQ(pixels("random_rotation: 90 random_erasing: 1 color_jitter { hue: 0.5 }", Phase::test),
            plain);

  const std::vector<float> reordered =
      pixels("rgb: true mean_value: [80, 0, 0] std_value: [2, 1, 4]");
  EXPECT_EQ(reordered[kArea - 1], (230 - 80) / 2);
  EXPECT_EQ(reordered[3 * kArea - 1], 150 / 4.0F);

  // At pixel 15, which is (50, 90, 130), nothing is clipped.
  const auto weighed = [](const std::vector<float>& all, int64_t n, std::array<float, 3> by) {
    const float* pixel = &all[3 * kArea * n + kSide - 1];
    return by[0] * pixel[0] + by[1] * pixel[kArea] + by[2] * pixel[2 * kArea];
  };
  const std::vector<float> saturated = pixels("color_jitter { saturation: 0.5 }");
  const std::vector<float> turned = pixels("color_jitter { hue: 0.5 }");
  const std::vector<float> erased = pixels("random_erasing: 1 mean_value: -1");
  for (int64_t n = 0; n < 8; ++n) {
    EXPECT_NEAR(weighed(saturated, n, {0.114F, 0.587F, 0.299F}),
                weighed(plain, n, {0.114F, 0.587F, 0.299F}), 1e-3);
    EXPECT_NEAR(weighed(turned, n, {1, 1, 1}), 270, 1e-3);
    EXPECT_NE(weighed(turned, n, {1, 0, 0}), 50);
    const auto gone =
        std::count(erased.begin() + 3 * kArea * n, erased.begin() + 3 * kArea * (n + 1), 0.0F);
    EXPECT_THAT(gone, testing::AllOf(testing::Gt(0), testing::Lt(3 * kArea * 2 / 5)));
  }
}

// Image n is all n + 1, so a blend's mean says how much it has of each.
TEST_P(Augmentations, ABlendsLabelsHaveTheSharesOfItsPixels) {
  Array images = Array::zeros({64, 1, 5, 6});
  Array labels = Array::zeros({64});
  for (int i = 0; i < 64 * 30; ++i) images.values[i] = labels.values[i / 30] = i < 32 * 30 ? 0 : 1;
  for (const char* how : {"mixup: 0.5", "cutmix: 1", "mixup: 4 cutmix: 0.01 probability: 0.7"}) {
    const Arrays mixed =
        forward(cat("type: 'Mix' phase: TRAIN mix_param { num_classes: 2 ", how, " }"),
                {images, labels}, settings(), 2);
    std::set<float> shares;
    for (int64_t n = 0; n < 64; ++n) {
      float sum = 0;
      for (int i = 0; i < 30; ++i) sum += mixed.at("y0").values[30 * n + i];
      EXPECT_NEAR(mixed.at("y1").values[2 * n + 1], sum / 30, 1e-5) << how;
      EXPECT_NEAR(mixed.at("y1").values[2 * n], 1 - sum / 30, 1e-5) << how;
      shares.insert(sum);
    }
    EXPECT_GT(shares.size(), 10) << how;
  }
}

TEST_P(Augmentations, WithAllOfThemDebugEqualsReleaseAResumeIsExactAndABadLabelIsNamed) {
  write_job("max_iter: 12 snapshot: 5 test_interval: 6 test_whole_set: true", "",
            cat(kEverything, '}'));
  replace_in("net.prototxt", "layer { name: 'conv'",
             "layer { name: 'mix' type: 'Mix' bottom: 'data' bottom: 'label' top: 'data' top: "
             "'label' include { phase: TRAIN } "
             "mix_param { mixup: 0.4 cutmix: 1 num_classes: 4 } }\nlayer { name: 'conv'");
  replace_in("net.prototxt", "top: 'loss'",
             "top: 'loss' loss_param { soft_labels: true class_balance: 0.5 }");
  train(settings(true));
  const Array debug = weights_in("run_iter_12.caffemodel");
  train(settings());
  EXPECT_EQ(weights_in("run_iter_12.caffemodel"), debug);
  const std::string whole = take_snapshot("run_iter_12");
  train(settings(), "run_iter_5.solverstate");
  EXPECT_TRUE(take_snapshot("run_iter_12") == whole);

  write_lmdb("train_lmdb", 40, [](int i) {
    return i == 29 ? Record{banded_image(i).values, 4} : banded_image(i);
  });
  const Error error = error_from([] { train(settings()); });
  EXPECT_EQ(error.message, "label 4 is outside [0, 4)");
  EXPECT_EQ(error.record, "record029");
  EXPECT_EQ(error.iteration, 7);
}

using AugmentationErrors = InFolder;

TEST_F(AugmentationErrors, SayWhatFits) {
  write_blocks();
  const auto message = [](const std::string& net, Phase phase = Phase::train) {
    return error_from([&] { net_from(net, phase); }).message;
  };
  EXPECT_EQ(message(blocks_layer("random_rotation: 200")), "random_rotation is 200");
  EXPECT_EQ(message(blocks_layer("std_value: 0")), "a std_value is 0");
  EXPECT_THAT(message(blocks_layer("std_value: [1, 2]")),
              HasSubstr("2 times, and the images have 3 channels"));
  EXPECT_EQ(
      message(
          blocks_layer("") +
              "layer { name: 'mix' type: 'Mix' bottom: 'x' bottom: 'label' top: 'x' top: 'label' }",
          Phase::test),
      "the layer would blend the images of a test");
}

}  // namespace
}  // namespace mini
