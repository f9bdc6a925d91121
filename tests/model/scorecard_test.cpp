// The metrics of mini_test, against values that were worked out from their definitions.
#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

MINI_ON_EACH_DEVICE(Scorecards);

// The scores come straight from the dataset, in batches of two.
nlohmann::json scored(const std::string& loss, const Array& scores, const Array& labels,
                      const std::string& flags) {
  write_hdf5("rows.h5", {{"x", scores}, {"label", labels}});
  write_file("rows.txt", "rows.h5\n");
  write_file("net.prototxt",
             "layer { name: 'in' type: 'HDF5Data' top: 'x' top: 'label' hdf5_data_param { source: "
             "'rows.txt' batch_size: 2 } }"
             "layer { name: 'same' type: 'Bias' bottom: 'x' top: 'y' }"
             "layer { name: 'loss' top: 'loss' " +
                 loss + " }");
  const Outcome outcome =
      shell(cat("mini_run --model net.prototxt --out o --save-weights w.caffemodel", flags,
                "&& mini_test --model net.prototxt --weights w.caffemodel --json t.json", flags));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return nlohmann::json::parse(read_file("t.json", "scores"));
}

// Class 3 is absent, and class 2 is answered and never right. The last batch is short.
TEST_P(Scorecards, IouIsOfTheWholeSetWithoutIgnoredPixelsAndAbsentClasses) {
  const std::vector<float> labels = {0, 0, 0, 255, 1, 1};
  const std::vector<int> answers = {0, 0, 1, 3, 1, 2};
  Array scores = Array::zeros({3, 4, 1, 2});
  for (int i = 0; i < 6; ++i) scores.values[(i / 2 * 4 + answers[i]) * 2 + i % 2] = 1;
  const auto json =
      scored("type: 'SoftmaxWithLoss' bottom: 'y' bottom: 'label' loss_param { ignore_label: 255 }",
             scores, {{3, 1, 2}, labels}, flags());
  EXPECT_DOUBLE_EQ(json["accuracy"], 3 / 5.0);
  EXPECT_DOUBLE_EQ(json["mean_iou"], (2 / 3.0 + 1 / 3.0 + 0) / 3);
  EXPECT_DOUBLE_EQ(json["precision"], (1 + 1 / 2.0 + 0) / 3);
  EXPECT_DOUBLE_EQ(json["recall"], (2 / 3.0 + 1 / 2.0 + 0) / 3);
  EXPECT_DOUBLE_EQ(json["f1"], (4 / 5.0 + 1 / 2.0 + 0) / 3);
  EXPECT_EQ(json["class_iou"], nlohmann::json({2 / 3.0, 1 / 3.0, 0.0, nullptr}));
  EXPECT_FALSE(json.contains("mae"));
}

TEST_P(Scorecards, OneSigmoidIsTwoClassesAndSeveralAreIndependent) {
  const std::string loss = "type: 'SigmoidCrossEntropyLoss' bottom: 'y' bottom: 'label'";
  const auto one = scored(loss, {{3, 1}, {2, -1, 3}}, {{3, 1}, {1, 0, 0}}, flags());
  EXPECT_DOUBLE_EQ(one["accuracy"], 2 / 3.0);
  EXPECT_EQ(one["class_precision"], nlohmann::json({1.0, 0.5}));
  EXPECT_FALSE(one.contains("mean_iou"));

  const auto two =
      scored(loss, {{3, 2}, {2, -1, -1, -1, 3, -1}}, {{3, 2}, {1, 0, 1, 0, 1, 0}}, flags());
  EXPECT_DOUBLE_EQ(two["recall"], (2 / 3.0 + 0) / 2);
  EXPECT_FALSE(two.contains("accuracy"));
}

// The second column's mean would swamp a plain sum of squares.
TEST_P(Scorecards, ARegressionIsJudgedByColumnWhicheverBottomIsTheTarget) {
  constexpr float kLarge = 1 << 23;
  for (const char* bottoms : {"bottom: 'y' bottom: 'label'", "bottom: 'label' bottom: 'y'"}) {
    const auto json =
        scored(cat("type: 'L1Loss' ", bottoms), {{3, 2}, {1, kLarge, 2, kLarge + 1, 6, kLarge + 1}},
               {{3, 2}, {0, kLarge, 2, kLarge + 1, 4, kLarge + 2}}, flags());
    EXPECT_DOUBLE_EQ(json["mae"], (1 + 1 / 3.0) / 2);
    EXPECT_DOUBLE_EQ(json["rmse"], (std::sqrt(5 / 3.0) + std::sqrt(1 / 3.0)) / 2);
    EXPECT_DOUBLE_EQ(json["r2"], (1 - 5 / 8.0 + 1 - 1 / 2.0) / 2);
  }
}

TEST_P(Scorecards, TrainingLogsChartsAndKeepsTheBestOfAMetric) {
  write_job("max_iter: 20 test_interval: 10 test_whole_set: true keep_best: 'f1'");
  const Outcome outcome = shell("mini_train --solver solver.prototxt" + flags());
  EXPECT_THAT(outcome.err, HasSubstr("    Test metric: f1 = "));
  EXPECT_THAT(outcome.err, HasSubstr("The best f1 so far: saving run_best.caffemodel"));
  EXPECT_THAT(read_file("run_metrics.csv", "table"), HasSubstr("\n20,test,recall,"));
  EXPECT_THAT(read_file("run_metrics.svg", "chart"), HasSubstr("test f1"));
}

}  // namespace
}  // namespace mini
