#include "core/train/snapshots.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "core/base/files.h"
#include "core/train/training_setup.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/process.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

MINI_ON_EACH_DEVICE(Resuming);
using SnapshotFiles = InFolder;

const Settings kCpu{.device = DeviceChoice::cpu, .deterministic = true};

int64_t newest_iteration() {
  std::vector<Report> warnings;
  return Snapshots("run").newest_whole(warnings).value().progress.iteration;
}

void flip(const std::string& path, size_t byte, int bits) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int old = file.seekg(static_cast<std::streamoff>(byte)).get();
  file.seekp(static_cast<std::streamoff>(byte)).put(static_cast<char>(old ^ bits));
}

TEST_P(Resuming, TwentyKillsEndInTheBitsOfAnUnbrokenRun) {
  const std::string lines =
      "snapshot: 3 keep_snapshots: 2 display: 1 test_iter: 3 test_interval: 4 iter_size: 2 "
      "max_iter: ";
  write_job(lines + "1000000", kBatchNorm, "crop_size: 8 pad: 2 mirror: true");
  replace_in("net.prototxt", "batch_size: 4", "batch_size: 4 shuffle: true");
  const std::string command = "mini_train --solver solver.prototxt --snapshot auto" + flags();
  const Random draws{7};
  for (int round = 0; round < 20; ++round) {
    Process run(command);
    const char* moment = round % 2 == 0   ? "lr = "
                         : round % 4 == 1 ? ".caffemodel"
                                          : "Snapshotting solver";
    for (int64_t lines_left = 1 + draws.below(2 * round, 5); lines_left > 0; --lines_left)
      ASSERT_TRUE(run.await(moment)) << run.output();
    std::this_thread::sleep_for(std::chrono::microseconds(draws.below(2 * round + 1, 300)));
    run.signal(SIGKILL);
    ASSERT_EQ(run.finish(), -1);
  }
  const int64_t end = newest_iteration() + 5;
  write_solver(cat(lines, end));
  ASSERT_EQ(shell(command).status, 0);
  EXPECT_EQ(shell("ls | grep part").out, "");
  const std::string metrics = read_file("run_metrics.csv", "table");
  const std::string resumed = take_snapshot(cat("run_iter_", end));
  ASSERT_EQ(shell("rm -r run_* && " + command).status, 0);
  EXPECT_TRUE(take_snapshot(cat("run_iter_", end)) == resumed);
  EXPECT_EQ(read_file("run_metrics.csv", "table"), metrics);
}

TEST_P(Resuming, RecurrentStateIsPartOfTheSnapshot) {
  write_file("net.prototxt",
             "layer { name: 'in' type: 'DummyData' top: 'x' top: 'cont' dummy_data_param { shape { "
             "dim: [2, 1, 3] } shape { dim: [2, 1] } data_filler { type: 'gaussian' } data_filler "
             "{ value: 1 } } }"
             "layer { name: 'it' type: 'LSTM' bottom: 'x' bottom: 'cont' top: 'y' loss_weight: 1 "
             "recurrent_param { num_output: 2 weight_filler { type: 'xavier' } } }");
  write_solver("max_iter: 6 snapshot: 3 test_iter: 2 test_interval: 2");
  train(settings());
  const std::string unbroken = take_snapshot("run_iter_6");
  train(settings(), "auto");
  EXPECT_TRUE(take_snapshot("run_iter_6") == unbroken);
}

TEST_F(SnapshotFiles, AnyFlippedByteIsFoundOnResume) {
  write_job("max_iter: 1", "", "crop_size: 3");
  train(kCpu);
  for (const std::string path : {"run_iter_1.solverstate", "run_iter_1.caffemodel"}) {
    for (size_t byte = 0; byte < std::filesystem::file_size(path); ++byte) {
      const auto bits = static_cast<int>(1 + Random{}.below(byte, 255));
      flip(path, byte, bits);
      const Error error =
          error_from([] { StateFile::read("run_iter_1.solverstate").require_its_weights(); });
      ASSERT_EQ(std::tuple(error.code, error.where.file), std::tuple(Code::file_corrupt, path))
          << byte;
      flip(path, byte, bits);
    }
  }
  flip("run_iter_1.caffemodel", 300, 1);
  EXPECT_EQ(error_text([] { train(kCpu, "run_iter_1.solverstate"); }),
            "error[file-corrupt]: run_iter_1.caffemodel is damaged, or was replaced after its "
            "solver state was saved\n"
            "  file     run_iter_1.caffemodel\n"
            "  because  run_iter_1.solverstate names these weights\n"
            "  help     copy it again, or resume from an earlier snapshot: --snapshot auto takes "
            "the newest whole one; to start from weights that you edited, use --weights\n");
}

// The state, with ours cut off, and then a field 27700 of that version.
TEST_F(SnapshotFiles, ALaterVersionIsRefused) {
  write_job("max_iter: 2");
  train(kCpu);
  const std::string whole = read_file("run_iter_2.solverstate", "state");
  const std::string ours = "\xa2\xc3\x0d";
  const std::string caffes = whole.substr(0, whole.rfind(ours));
  write_file("run_iter_2.solverstate", caffes + ours + "\x02\x08\x04");
  EXPECT_EQ(error_from([] { train(kCpu, "auto"); }).message,
            "the state has version 4, and this minitrain reads up to 3");
}

TEST_F(SnapshotFiles, AutoTakesTheNewestWholeOneOrStartsAfresh) {
  write_job("max_iter: 12 snapshot: 3");
  EXPECT_EQ(TrainingSetup({.solver = "solver.prototxt", .snapshot = "auto"}).notes[0],
            "Starting afresh: run has no whole snapshot");
  train(kCpu);
  flip("run_iter_12.solverstate", 100, 4);
  std::filesystem::remove("run_iter_9.caffemodel");
  const TrainingSetup job(
      {.solver = "solver.prototxt", .weights = {"absent.caffemodel"}, .snapshot = "auto"});
  EXPECT_EQ(job.resumed_from, "run_iter_6.solverstate");
  EXPECT_THAT(messages(job.warnings),
              testing::ElementsAre("Passing over run_iter_12.solverstate: run_iter_12.solverstate "
                                   "is damaged: its checksum does not match",
                                   "Passing over run_iter_9.solverstate: the weights file "
                                   "run_iter_9.caffemodel does not exist"));
}

TEST_F(SnapshotFiles, OnlyTheLastFewOfThisRunAreKept) {
  write_job("max_iter: 10 snapshot: 2 keep_snapshots: 2");
  ASSERT_EQ(shell("touch run2_iter_1.solverstate run_iter_1.solverstate.bak "
                  "run_iter_50.solverstate run_iter_2.caffemodel.part77")
                .status,
            0);
  train(kCpu);
  EXPECT_EQ(shell("LC_ALL=C ls -d run* run*/* | xargs").out,
            "run2_iter_1.solverstate run_earlier_1 run_earlier_1/run_iter_50.solverstate "
            "run_iter_1.solverstate.bak run_iter_10.caffemodel run_iter_10.solverstate "
            "run_iter_8.caffemodel run_iter_8.solverstate\n");
}

TEST_F(SnapshotFiles, TheBestWeightsOutlastWorseOnesAndAResume) {
  const std::string lines =
      "snapshot: 10 test_whole_set: true test_interval: 10 keep_best: 'loss' ";
  write_job(lines + "max_iter: 20");
  train(kCpu);
  const BestScore best = WeightsNotes::read("run_best.caffemodel").best.value();
  EXPECT_EQ(std::tuple(best.output, best.iteration), std::tuple("loss", 20));
  write_solver(lines + "max_iter: 40 weight_decay: 5");
  train(kCpu, "auto");
  EXPECT_EQ(WeightsNotes::read("run_best.caffemodel").best.value().value, best.value);
  EXPECT_EQ(weights_in("run_best.caffemodel"), weights_in("run_iter_20.caffemodel"));

  write_solver("max_iter: 1 test_iter: 1 test_interval: 1 keep_best: 'acuracy'");
  EXPECT_EQ(error_text([] { train(kCpu); }),
            "error[config-invalid]: the test net has no output \"acuracy\" that is one number\n"
            "  file     solver.prototxt:6\n"
            "  help     did you mean accuracy?\n");
}

TEST_F(SnapshotFiles, AFullDiskLeavesTheLastSnapshotWhole) {
  write_job("max_iter: 2");
  train(kCpu);
  write_solver("max_iter: 100000000 display: 1");
  Process run(
      "sh -c 'echo $$ >pid; exec mini_train --solver solver.prototxt --snapshot auto --device cpu "
      "--no-metrics'");
  ASSERT_TRUE(run.await("Iteration 3, lr"));
  const rlimit small{1024, 1024};
  ASSERT_EQ(prlimit(std::stoi(read_file("pid", "process id")), RLIMIT_FSIZE, &small, nullptr), 0);
  run.signal(SIGUSR1);
  ASSERT_TRUE(
      run.await("File too large; it will be tried again, and no other folder takes it either"));
  ASSERT_TRUE(run.await(", lr = "));
  run.signal(SIGTERM);
  EXPECT_EQ(run.finish(), 4);
  EXPECT_THAT(run.output(),
              testing::EndsWith("  state    the last whole snapshot is run_iter_2.solverstate\n"));
  EXPECT_EQ(shell("ls -d run_* *rescue* | xargs").out,
            "run_iter_2.caffemodel run_iter_2.solverstate\n");
  EXPECT_EQ(newest_iteration(), 2);
}

TEST_F(SnapshotFiles, SigtermSavesEvenInALongTest) {
  for (const bool in_test : {false, true}) {
    write_job(in_test ? "max_iter: 9 snapshot_after_train: false test_iter: 1000000000 "
                        "test_interval: 5 test_initialization: false"
                      : "max_iter: 100000000 snapshot_after_train: false display: 1");
    Process run("mini_train --solver solver.prototxt --device cpu");
    ASSERT_TRUE(run.await(in_test ? "Iteration 5, Testing" : "Iteration 3, lr"));
    run.signal(SIGTERM);
    EXPECT_EQ(run.finish(), 0);
    EXPECT_THAT(run.output(), HasSubstr("Optimization stopped early."));
    EXPECT_TRUE(in_test ? newest_iteration() == 5 : newest_iteration() > 3);
    shell("rm -r run_*");
  }
}

TEST_P(Resuming, SigtermSavesThoughALibraryReplacesItsHandler) {
  write_job("max_iter: 100000000 display: 1",
            "layer { name: 'custom' type: 'TakesSignal' bottom: 'conv' top: 'conv' }");
  Process run("mini_train --solver solver.prototxt --mode debug --plugin " +
              plugin_path("planted") + flags());
  ASSERT_TRUE(run.await("Iteration 3, lr")) << run.output();
  run.signal(SIGTERM);
  EXPECT_EQ(run.finish(), 0);
  EXPECT_GT(newest_iteration(), 3);
}

}  // namespace
}  // namespace mini
