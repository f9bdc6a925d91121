// Records that bring shapes of their own.
#include <gmock/gmock.h>

#include "core/base/files.h"
#include "core/config/prototxt.h"
#include "core/train/run_training.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"
#include "tools/common/data_scan.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(ChangingShapes);

TEST_P(ChangingShapes, ANetLearnsFromThemInBoundedMemory) {
  write_segmentation("max_iter: 1000 average_loss: 20");
  Solver solver({.solver = "solver.prototxt", .settings = settings()});
  const auto loss_after = [&](int steps) {
    for (int i = 0; i < steps; ++i) solver.step();
    solver.drain();
    return solver.smoothed_loss();
  };
  const float first = loss_after(3);
  const auto first_plan_is_held = [&] { return solver.device_state().has("net0/batch/0@0"); };
  EXPECT_TRUE(first_plan_is_held());
  loss_after(200);
  EXPECT_FALSE(first_plan_is_held());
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

}  // namespace
}  // namespace mini
