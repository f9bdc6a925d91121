// What a run shows and decides on its way: tests, skips, metrics and predictions.
#include <gmock/gmock.h>

#include "core/base/files.h"
#include "core/train/run_training.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;
using testing::Not;

MINI_ON_EACH_DEVICE(Runs);
using RunFiles = InFolder;

// The scores are the record's three pixels, and record i has them highest at i % 3.
void write_three_classes(int count, int batch_size, const std::function<int(int)>& label) {
  write_lmdb("set/test_lmdb", count, [&](int i) {
    Record record{Array::zeros({3, 1, 1}), static_cast<float>(label(i))};
    record.values.values[i % 3] = 1;
    return record;
  });
  write_file(
      "net.prototxt",
      cat("layer { name: 'in' type: 'Data' top: 'x' top: 'label' data_param { source: "
          "'set/test_lmdb' batch_size: ",
          batch_size,
          " } }\n"
          "layer { name: 'shift' type: 'Bias' bottom: 'x' top: 'y' }\n"
          "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'y' bottom: 'label' top: 'loss' }\n"
          "layer { name: 'accuracy' type: 'Accuracy' bottom: 'y' bottom: 'label' top: 'accuracy' "
          "}\n"));
  write_solver("max_iter: 1 base_lr: 0 test_interval: 1 test_whole_set: true");
}

TEST_P(Runs, AWholeSetCountsEachRecordOnceWhateverTheBatch) {
  for (const int batch_size : {1, 4, 7, 10, 16}) {
    write_three_classes(10, batch_size, [](int i) { return i < 3 ? 0 : i % 3; });
    Solver solver({.solver = "solver.prototxt", .settings = settings()});
    for (int again = 0; again < 2; ++again) {
      const std::vector<Array> means = solver.test(0, [] { return true; }).value().means;
      EXPECT_NEAR(means[0].values[0], 0.8, 1e-6) << batch_size;
      EXPECT_NEAR(means[1].values[0], std::log(2 + std::exp(1)) - 0.8, 1e-6) << batch_size;
    }
  }
}

TEST_F(RunFiles, APartialTestIsSaidAndAnImpossibleWholeOneRefusedAtOnce) {
  write_job("max_iter: 1 test_interval: 1 test_iter: 3");
  EXPECT_THAT(TrainingSetup({.solver = "solver.prototxt"}).notes,
              testing::ElementsAre("A test reads 15 records of test_lmdb, which has 40; "
                                   "test_whole_set: true reads each once"));
  write_three_classes(10, 4, [](int) { return 0; });
  replace_in("net.prototxt", "layer { name: 'shift'",
             "layer { name: 'r' type: 'Reshape' bottom: 'x' top: 'x' reshape_param { shape { dim: "
             "[4, 3] } } } layer { name: 'shift'");
  const Error error = error_from([] { train({.device = DeviceChoice::cpu}); });
  EXPECT_EQ(std::tuple(error.code, error.layer, error.because, error.help),
            std::tuple(Code::shape_mismatch, "r", "the last batch of the whole set has 2 records",
                       "let the net's shapes follow batch_size, or choose one that divides 10"));
}

TEST_P(Runs, AnOverflowForWantOfStatisticsDoesNotStopThem) {
  std::string norms;
  for (int i = 0; i < 20; ++i) norms += kBatchNorm;
  write_job("max_iter: 1 test_interval: 1 test_iter: 1", norms);
  const Outcome outcome = shell("mini_train --solver solver.prototxt" + flags());
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err,
              testing::AllOf(HasSubstr("]: The test before training has no result: batch norm has "
                                       "no statistics yet, and conv holds "),
                             HasSubstr("Test net output #0: accuracy")));
}

TEST_P(Runs, MiniTestShowsWhichClassesAreConfused) {
  write_three_classes(10, 4, [](int i) { return i < 3 ? 0 : i % 3; });
  write_file("set/classes.txt", "cat\r\n=dog, or wolf\r\nowl\r\n");
  train(settings());
  const Outcome outcome = shell(
      "mini_test --model net.prototxt --weights run_iter_1.caffemodel --confusion m.csv" + flags());
  EXPECT_THAT(outcome.err, HasSubstr("] accuracy = 0.8\n"));
  EXPECT_EQ(outcome.out,
            "class              count  accuracy  most often taken for\n"
            "cat                    6    0.6667  =dog, or wolf (1)\n"
            "=dog, or wolf          2    1.0000\n"
            "owl                    2    1.0000\n"
            "\n"
            "A row for each label, a column for each answer:\n"
            "                   0   1   2\n"
            " 0 cat             4   1   1\n"
            " 1 =dog, or wolf   0   2   0\n"
            " 2 owl             0   0   2\n"
            "\n"
            "class          precision     recall         f1\n"
            "cat               1.0000     0.6667     0.8000\n"
            "=dog, or wolf     0.6667     1.0000     0.8000\n"
            "owl               0.6667     1.0000     0.8000\n");
  EXPECT_EQ(read_file("m.csv", "matrix"),
            "label,cat,\"'=dog, or wolf\",owl\ncat,4,1,1\n\"'=dog, or wolf\",0,2,0\nowl,0,0,2\n");
}

TEST_P(Runs, MiniRunClassifiesImagesAlikeWithEitherKindOfNet) {
  write_three_classes(3, 2, [](int i) { return i; });
  write_file("set/classes.txt", "blue\ngreen\nred\n");
  replace_in("net.prototxt", "data_param",
             "transform_param { mean_value: [0, 0, 100] scale: 0.01 } data_param");
  write_file("deploy.prototxt",
             "input: 'x' input_dim: [10, 3, 1, 1] layer { name: 'p' type: 'Softmax' bottom: 'x' "
             "top: 'p' }");
  write_file("red.png", png_bytes(3, 1, 2, {200, 0, 0, 200, 0, 0}));
  write_file("grey.png", png_bytes(1, 1, 1, {100}));
  train(settings());
  const std::string images = " --top 2 red.png grey.png red.png" + flags();
  const std::string red = "red.png\n  0.5761  red\n  0.2119  blue\n";
  const std::string expected = red + "grey.png\n  0.4223  blue\n  0.4223  green\n" + red;
  EXPECT_EQ(shell("mini_run --model net.prototxt --weights run_iter_1.caffemodel" + images).out,
            expected);
  EXPECT_EQ(
      shell(
          "mini_run --model deploy.prototxt --mean 0,0,100 --scale 0.01 --classes set/classes.txt" +
          images)
          .out,
      expected);
  EXPECT_EQ(shell("mini_run --model net.prototxt" + images).status, 2);
  EXPECT_THAT(shell("mini_run --model deploy.prototxt net.prototxt").error(),
              HasSubstr("  file     net.prototxt\n"));
}

// Records 13 and 53 are in iterations 3 and 13.
void write_bad_job(const std::string& lines, const std::function<void(Record&)>& spoil) {
  write_job(lines, kBatchNorm);
  write_lmdb("train_lmdb", 40, [&](int i) {
    Record record = banded_image(i);
    record.floats = true;
    if (i == 13) spoil(record);
    return record;
  });
}

TEST_P(Runs, ASkippedIterationChangesNothingButTheCount) {
  const std::function<void(Record&)> spoilers[] = {[](Record& r) { r.label = 4; },
                                                   [](Record& r) { r.values.values[0] = NAN; },
                                                   [](Record& r) {
                                                     r.values = Array::zeros({1, 2, 2});
                                                   }};
  std::set<std::string> ends;
  for (const auto& spoil : spoilers) {
    for (const bool debug : {false, true}) {
      write_bad_job(cat("max_iter: 16 snapshot: ", debug ? 1 : 14), spoil);
      Solver solver({.solver = "solver.prototxt", .settings = settings(debug)});
      run_training(solver, {.max_skips = 2});
      if (debug) {
        EXPECT_EQ(weights_in("run_iter_4.caffemodel"), weights_in("run_iter_3.caffemodel"));
        EXPECT_NE(weights_in("run_iter_5.caffemodel"), weights_in("run_iter_4.caffemodel"));
      }
      ends.insert(take_snapshot("run_iter_14") + take_snapshot("run_iter_16"));
    }
  }
  EXPECT_EQ(ends.size(), 1);
}

TEST_F(RunFiles, SkipsAreLoggedAndHaveALimit) {
  write_bad_job("max_iter: 30", [](Record& r) { r.label = 4; });
  const Outcome outcome =
      shell("mini_train --solver solver.prototxt --on-fault skip --max-skips 1 --device cpu");
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(
      outcome.err,
      HasSubstr("]: Skipping an iteration: error[label-out-of-range]: label 4 is outside [0, 4)\n"
                "  layer    loss (SoftmaxWithLoss), net.prototxt:9\n"
                "  blob     label[1], train iteration 3\n"
                "  record   \"record013\" in train_lmdb\n"));
  EXPECT_THAT(
      outcome.err,
      testing::EndsWith("           --max-skips allows 1, and this is one more\n"
                        "  state    no update used this batch; saved run_iter_13.solverstate\n"));
}

TEST_F(RunFiles, MetricsKeepNamesAsText) {
  write_three_classes(3, 3, [](int i) { return i; });
  replace_in("net.prototxt", "top: 'accuracy'", R"(top: '=a,"<b>&\n\377')");
  write_solver(
      "max_iter: 1 base_lr: 0 test_interval: 1 test_whole_set: true test_initialization: false");
  ASSERT_EQ(shell("mini_train --solver solver.prototxt --device cpu").status, 0);
  EXPECT_EQ(shell("sed 's/0.551[0-9]*/0.551/' run_metrics.csv").out,
            "iteration,phase,name,value\n"
            "1,test,total loss,0.551\n"
            "1,test,\"'=a,\"\"<b>& \uFFFD\",1\n"
            "1,test,loss,0.551\n"
            "1,test,accuracy,1\n1,test,precision,1\n1,test,recall,1\n1,test,f1,1\n");
  EXPECT_THAT(read_file("run_metrics.svg", "chart"),
              HasSubstr(">test =a,\"&lt;b&gt;&amp; \uFFFD</text>"));
  EXPECT_EQ(shell("cat run_events/* | grep -ac 'test/total loss'").out, "1\n");
}

TEST_F(RunFiles, MetricsThatCannotBeWrittenDoNotStopTheRun) {
  write_job("max_iter: 1");
  train({.device = DeviceChoice::cpu});
  write_solver("max_iter: 2 display: 1");
  const Outcome outcome =
      shell("touch run_events; mini_train --solver solver.prototxt --device cpu --snapshot auto");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("] No more metrics are kept: cannot write run_events/"));
}

TEST_F(RunFiles, ATerminalGetsOneLineInPlaceOfCaffes) {
  write_job("max_iter: 4 display: 1 test_iter: 1 test_interval: 4");
  const std::string command = "mini_train --solver solver.prototxt --device cpu";
  EXPECT_THAT(shell(command).err,
              testing::AllOf(HasSubstr("Train net output #0"), Not(HasSubstr("\x1b"))));
  if (!has_terminals()) GTEST_SKIP() << "no pseudo-terminal can be opened";
  EXPECT_THAT(shell("TERM=xterm script -qc '" + command + "' /dev/null </dev/null").out,
              testing::AllOf(HasSubstr("] Iteration 4, test: accuracy "), HasSubstr("\r\x1b[K"),
                             Not(HasSubstr("net output"))));
}

}  // namespace
}  // namespace mini
