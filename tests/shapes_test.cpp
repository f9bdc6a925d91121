// Crops, masks that follow their images, and records that bring shapes of their own.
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
MINI_ON_EACH_DEVICE(ChangingShapes);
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

// A small FCN on 100 sizes, with images and masks in a layer each as Caffe has them. A pixel's
// label says whether it is bright.
void write_segmentation(const std::string& solver_lines,
                        const std::function<void(int, Record&, Record&)>& change = {}) {
  const auto pair = [&](int i) {
    Record image = banded_image(i, {1, 5 + i % 10, 5 + i / 10});
    Record mask = image;
    for (float& x : mask.values.values) x = x >= 150 ? 1 : 0;
    image.floats = true;
    if (change) change(i, image, mask);
    return std::pair(image, mask);
  };
  write_lmdb("images", 100, [&](int i) { return pair(i).first; });
  write_lmdb("masks", 100, [&](int i) { return pair(i).second; });
  write_file(
      "net.prototxt",
      "layer { name: 'images' type: 'Data' top: 'data' transform_param { scale: 0.01 mean_value: "
      "125 } data_param { source: 'images' batch_size: 1 } }\n"
      "layer { name: 'masks' type: 'Data' top: 'label' data_param { source: 'masks' batch_size: 1 "
      "} }\n"
      "layer { name: 'conv' type: 'Convolution' bottom: 'data' top: 'conv' convolution_param { "
      "num_output: 4 kernel_size: 3 weight_filler { type: 'xavier' } } }\n"
      "layer { name: 'relu' type: 'ReLU' bottom: 'conv' top: 'conv' }\n"
      "layer { name: 'up' type: 'Deconvolution' bottom: 'conv' top: 'up' convolution_param { "
      "num_output: 2 kernel_size: 5 weight_filler { type: 'xavier' } } }\n"
      "layer { name: 'crop' type: 'Crop' bottom: 'up' bottom: 'data' top: 'score' crop_param { "
      "offset: 1 } }\n"
      "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'label' top: 'loss' "
      "}\n");
  write_solver(solver_lines);
}

TEST_P(ChangingShapes, ANetLearnsFromThemInBoundedMemory) {
  write_segmentation("max_iter: 1000 average_loss: 20");
  Solver solver({.solver = "solver.prototxt", .settings = settings()});
  const auto loss_after = [&](int steps) {
    for (int i = 0; i < steps; ++i) solver.step();
    solver.drain();
    return solver.smoothed_loss();
  };
  const float first = loss_after(3);
  loss_after(200);
  const int64_t peak = solver.device_state().device().peak_bytes();
  EXPECT_LT(loss_after(200), first / 3);
  EXPECT_EQ(solver.device_state().device().peak_bytes(), peak);
}

TEST_P(ChangingShapes, ResumeAndDebugModeGiveTheSameBits) {
  write_segmentation(
      "max_iter: 20 snapshot: 9 iter_size: 2 test_interval: 15 test_whole_set: true");
  train(settings());
  const std::string unbroken = take_snapshot("run_iter_20");
  train(settings(true), "run_iter_9.solverstate");
  EXPECT_TRUE(take_snapshot("run_iter_20") == unbroken);
}

TEST_P(ChangingShapes, AFaultIsPlacedInItsOwnBatchsShape) {
  for (const bool debug : {false, true}) {
    write_segmentation("max_iter: 50 iter_size: 2", [](int i, Record&, Record& mask) {
      if (i == 26) mask.values.values.back() = 2;
    });
    Error error = error_from([&] { train(settings(debug)); });
    EXPECT_EQ(std::tuple(error.record, error.index, error.iteration),
              std::tuple("record026", std::vector<int64_t>{0, 0, 10, 6}, 13));
    write_segmentation("max_iter: 50 iter_size: 2", [](int i, Record& image, Record&) {
      if (i == 27) image.values.values[8] = NAN;
    });
    error = error_from([&] { train(settings(debug)); });
    EXPECT_EQ(std::tuple(error.record, error.index, error.layer),
              std::tuple("record027", std::vector<int64_t>{0, 0, 1, 1}, "images"));
  }
}

TEST_P(ChangingShapes, ARecordThatTheNetDoesNotFitIsNamed) {
  write_segmentation("max_iter: 50", [](int i, Record& image, Record& mask) {
    if (i == 12) image = mask = {Array::zeros({1, 2, 9})};
    if (i == 40) mask.values.values[0] = 7;
  });
  const Error error = error_from([] { train(settings()); });
  EXPECT_EQ(std::tuple(error.code, error.layer, error.record, error.because, error.state),
            std::tuple(Code::record_invalid, "conv", "record012",
                       "the record has the shape [1, 2, 9], and the first has [1, 5, 5]",
                       "no update used this batch; saved run_iter_12.solverstate"));

  write_job("max_iter: 9");
  replace_in("net.prototxt", "batch_size: 4", "batch_size: 1");
  write_lmdb("train_lmdb", 9, [](int i) { return banded_image(i, {1, 8, i == 3 ? 9 : 8}); });
  const std::string text =
      "error[record-invalid]: score.0 would need the shape [4, 168], and it has [4, 144]\n"
      "  layer    score (InnerProduct), net.prototxt:8\n"
      "  when     train iteration 3\n"
      "  record   \"record003\" in train_lmdb\n"
      "  because  the record has the shape [1, 8, 9], and the first has [1, 8, 8]\n"
      "  help     resize or remove the record, or set crop_size\n";
  EXPECT_EQ(error_text([] { train(settings()); }),
            text + "  state    no update used this batch; saved run_iter_3.solverstate\n");
  const DataScan scan = scan_data({&TrainingSetup({.solver = "solver.prototxt"}).nets[0]}, 1);
  ASSERT_EQ(scan.problems.size(), 1);
  EXPECT_EQ(scan.problems[0].text(), text);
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
