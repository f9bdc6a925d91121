// Crops, and masks that follow their images.
#include <gmock/gmock.h>

#include "core/base/files.h"
#include "core/config/prototxt.h"
#include "core/data/crop.h"
#include "core/train/run_training.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"
#include "tools/common/data_scan.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Crops);
using Sources = InFolder;

// Each pixel tells its place: 16 y + x + 1.
Record numbered(int height, int width) {
  Record record{Array::zeros({1, height, width})};
  for (int i = 0; i < height * width; ++i) {
    const int place = 16 * (i / width) + i % width + 1;
    record.values.values[i] = static_cast<float>(place);
  }
  return record;
}

Model pairs_model(const std::string& transform, Phase phase, const Settings& settings) {
  return {parse_prototxt(Prototxt::net,
                         "layer { name: 'in' type: 'Data' top: 'x' top: 'mask' transform_param { " +
                             transform +
                             " } data_param { source: 'images' label_source: 'masks' batch_size: "
                             "50 shuffle: true } }",
                         "net.prototxt"),
          {{phase}},
          {},
          settings};
}

TEST_P(Crops, APaddedCropShowsZerosAndKeepsItsMaskInStep) {
  for (const char* path : {"images", "masks"})
    write_lmdb(path, 7, [](int i) { return numbered(6 + i % 3, 8); });
  Model model = pairs_model("crop_size: 8 pad: 2 mirror: true mean_value: 200 pad_label: 250",
                            Phase::train, settings());
  model.start();
  const Arrays batch = model.evaluate({});
  std::set<std::vector<float>> seen;
  const std::vector<float>& masks = batch.at("mask").values;
  for (size_t i = 0; i < masks.size(); ++i) {
    ASSERT_EQ(batch.at("x").values[i], masks[i] == 250 ? 0 : masks[i] - 200) << i;
    if (i % 64 == 0) seen.emplace(&masks[i], &masks[i] + 64);
  }
  EXPECT_THAT(masks, testing::Contains(250));
  EXPECT_GT(seen.size(), 25);
}

TEST_P(Crops, AResizedCropInterpolatesTheImageAndNeverTheMask) {
  write_lmdb("images", 3, [](int) { return numbered(12, 14); });
  write_lmdb("masks", 3, [](int) { return numbered(12, 14); });
  for (const Phase phase : {Phase::train, Phase::test}) {
    Model model = pairs_model("crop_size: 9 mirror: true random_resized_crop { test_side: 0.5 }",
                              phase, settings());
    model.start();
    const Arrays batch = model.evaluate({});
    const std::vector<float>& masks = batch.at("mask").values;
    EXPECT_THAT(batch.at("x").values,
                testing::Pointwise(testing::FloatNear(9), masks));  // half a pixel each way
    EXPECT_NE(batch.at("x").values, masks);
    const std::set<float> kinds(masks.begin(), masks.end());
    EXPECT_THAT(kinds, testing::IsSubsetOf(numbered(12, 14).values.values));
    EXPECT_TRUE(phase == Phase::test ? kinds.size() == 36 : kinds.size() > 150) << kinds.size();
  }
}

TEST(Crop, AResizedWindowLiesInsideItsImageAndWithinItsLimits) {
  const Crop crop{.size = 8, .resized = Crop::Resized{0.25, 0.5, 2}, .random = true};
  for (int seed = 0; seed < 2000; ++seed) {
    const Shape image{3, 1 + Random{1}.below(seed, 300), 1 + Random{2}.below(seed, 300)};
    const Window w = crop.window(image, Random{}.fork(seed));
    ASSERT_TRUE(w.top >= 0 && w.left >= 0 && w.height > 0 && w.width > 0 &&
                w.top + w.height <= image[1] && w.left + w.width <= image[2])
        << image;
    const Window square = crop.window({3, 200, 200}, Random{}.fork(seed));
    ASSERT_NEAR(static_cast<double>(square.height * square.width) / 40000, 0.375, 0.135);
    ASSERT_LE(std::max(square.height, square.width), 2 * std::min(square.height, square.width) + 2);
  }
}

// Bilinear interpolation keeps a plane flat, so each value tells where it was taken.
TEST(Crop, AScaledWindowIsBilinearWithAnyChannelsInEitherLayout) {
  for (int seed = 0; seed < 200; ++seed) {
    const auto draw = [&](int which, int64_t end) { return Random{}.fork(seed).below(which, end); };
    const int64_t channels = 1 + draw(0, 9);
    const bool interleaved = draw(1, 2) == 0;
    const auto filled = [&](int64_t height, int64_t width, const auto& y_of, const auto& x_of) {
      std::vector<float> values(channels * height * width);
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        const int64_t c = interleaved ? i % channels : i / (height * width);
        const int64_t pixel = interleaved ? i / channels : i % (height * width);
        const int64_t y = pixel / width;
        values[i] = static_cast<float>(100 * c + 7 * y_of(y) + 2 * x_of(pixel % width));
      }
      return values;
    };
    const std::vector<float> pixels = filled(20, 20, std::identity{}, std::identity{});
    const Image image{channels, 20, 20, interleaved, true, {}, pixels.data()};
    const Window w{draw(2, 6), draw(3, 6), 1 + draw(4, 15), 1 + draw(5, 15)};
    const Shape shape{channels, 1 + draw(6, 20), 1 + draw(7, 20)};
    const auto centres = [](double start, double length, double outputs) {
      return [=](double i) {
        return start + std::clamp((i + 0.5) * length / outputs - 0.5, 0.0, length - 1);
      };
    };
    std::vector<float> scaled(shape.count());
    copy_pixels(image, w, shape, {}, scaled.data());
    ASSERT_THAT(scaled,
                testing::Pointwise(testing::FloatNear(1e-3),
                                   filled(shape[1], shape[2], centres(w.top, w.height, shape[1]),
                                          centres(w.left, w.width, shape[2]))))
        << seed;
  }
}

TEST_F(Sources, EachEpochIsAFreshOrderOfEveryRecord) {
  write_lmdb("set", 23, [](int i) {
    return Record{Array::zeros({1, 1, 1}), static_cast<float>(i)};
  });
  Model model(parse_prototxt(Prototxt::net,
                             "layer { name: 'in' type: 'Data' top: 'x' top: 'label' data_param { "
                             "source: 'set' batch_size: 23 shuffle: true rand_skip: 9 } }",
                             "net.prototxt"),
              {}, {}, {.device = DeviceChoice::cpu});
  model.start();
  std::set<std::vector<float>> orders;
  for (int epoch = 0; epoch < 5; ++epoch) {
    const std::vector<float> order = model.evaluate({}).at("label").values;
    EXPECT_EQ(std::set(order.begin(), order.end()).size(), 23);
    orders.insert(order);
  }
  EXPECT_EQ(orders.size(), 5);
}

TEST_F(Sources, MasksThatAreNotTheImagesAreRefused) {
  const Settings cpu{.device = DeviceChoice::cpu};
  write_lmdb("images", 60, [](int) { return numbered(4, 4); });
  write_lmdb("masks", 59, [](int) { return numbered(4, 4); });
  EXPECT_EQ(error_from([&] { pairs_model("", Phase::train, cpu); }).message,
            "images has 60 records, and masks has 59");
  write_lmdb("masks", 60, [](int i) { return numbered(4, i == 31 ? 5 : 4); });
  Model model = pairs_model("", Phase::train, cpu);
  model.start();
  const Error error = error_from([&] {
    for (int i = 0; i < 2; ++i) model.evaluate({});
  });
  EXPECT_EQ(
      std::tuple(error.record, error.message),
      std::tuple(
          "record031",
          "the record's labels in masks have the shape [1, 4, 5], and should have [1, 4, 4]"));
}

TEST_F(Sources, AScanFollowsChangingShapes) {
  write_segmentation("max_iter: 1", [](int i, Record&, Record& mask) {
    if (i == 40) mask.values.values[0] = 7;
  });
  const DataScan scan = scan_data({&TrainingSetup({.solver = "solver.prototxt"}).nets[0]}, 1);
  ASSERT_EQ(scan.problems.size(), 1);
  EXPECT_EQ(std::tuple(scan.problems[0].code, scan.problems[0].record),
            std::tuple(Code::label_out_of_range, "record040"));
}

}  // namespace
}  // namespace mini
