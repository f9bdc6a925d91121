// Nothing that a user has is overwritten or deleted, and every ending saves.
#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "core/base/files.h"
#include "core/train/snapshots.h"
#include "core/train/training_setup.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/process.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;
using testing::Not;

namespace fs = std::filesystem;

using Keeping = InFolder;
using Endings = InFolder;

const Settings kCpu{.device = DeviceChoice::cpu, .deterministic = true};
const std::string kTrain = "mini_train --solver solver.prototxt --device cpu --deterministic ";
const std::string kForEver = "max_iter: 100000000 snapshot_after_train: false display: 1";

std::string bytes_of(const std::string& path) { return read_file(path, "file"); }
std::string listing(const std::string& pattern) {
  return shell("LC_ALL=C ls -d " + pattern + " | xargs").out;
}

TEST_F(Keeping, AFreshRunSetsTheEarlierOneAsideWhereItStillResumes) {
  const std::string lines =
      "display: 2 test_interval: 4 test_whole_set: true keep_best: 'loss' snapshot: 4 ";
  write_job(lines + "max_iter: 8");
  train(kCpu);
  std::map<std::string, std::string> before;
  for (const char* name : {"run_best.caffemodel", "run_iter_4.caffemodel", "run_iter_8.solverstate",
                           "run_metrics.csv", "run_metrics.svg"}) {
    if (fs::exists(name)) before[name] = bytes_of(name);
  }
  write_solver(lines + "max_iter: 4 base_lr: 0.001");
  EXPECT_THAT(
      shell(kTrain).err,
      HasSubstr(
          "Earlier files of this prefix are set aside in run_earlier_1: run_iter_8.solverstate"));
  ASSERT_GE(before.size(), 3);
  for (const auto& [name, content] : before)
    EXPECT_TRUE(bytes_of("run_earlier_1/" + name) == content) << name;
  EXPECT_EQ(listing("run_iter*"), "run_iter_4.caffemodel run_iter_4.solverstate\n");

  const std::string second = bytes_of("run_metrics.csv");
  write_solver(lines + "max_iter: 8");
  ASSERT_EQ(shell(kTrain + "--snapshot run_earlier_1/run_iter_4.solverstate").status, 0);
  EXPECT_EQ(bytes_of("run_earlier_2/run_metrics.csv"), second);
  EXPECT_TRUE(bytes_of("run_iter_8.solverstate") == before["run_iter_8.solverstate"]);
}

TEST_F(Keeping, AResumeSetsAsideWhatCameAfterIt) {
  write_job("max_iter: 9 snapshot: 3 display: 1");
  ASSERT_EQ(shell(kTrain).status, 0);
  const std::string figures = bytes_of("run_metrics.csv");
  write_solver("max_iter: 4 display: 1");
  ASSERT_EQ(shell(kTrain + "--no-metrics --snapshot run_iter_3.solverstate").status, 0);
  EXPECT_EQ(listing("run_iter*state run_earlier_1/*state"),
            "run_earlier_1/run_iter_6.solverstate run_earlier_1/run_iter_9.solverstate "
            "run_iter_3.solverstate run_iter_4.solverstate\n");
  EXPECT_EQ(bytes_of("run_earlier_1/run_metrics.csv"), figures);
  EXPECT_EQ(bytes_of("run_metrics.csv"), figures.substr(0, figures.find("\n3,train") + 1));
}

TEST_F(Keeping, AutoAndPruningKnowWhichRunAFileBelongsTo) {
  write_job("max_iter: 9 snapshot: 1 base_lr: 0.01");
  train(kCpu);
  write_solver("max_iter: 4 snapshot: 2 keep_snapshots: 1");
  train(kCpu);
  ASSERT_EQ(
      shell("cp run_earlier_1/run_iter_[19].* . && touch -d yesterday run_iter_[19].*").status, 0);
  const TrainingSetup job({.solver = "solver.prototxt", .snapshot = "auto"});
  EXPECT_EQ(job.resumed_from, "run_iter_4.solverstate");
  EXPECT_THAT(
      messages(job.warnings),
      testing::Contains("Passing over run_iter_9.solverstate: it belongs to an earlier run"));

  const Snapshots files("run");
  files.keep_last(0, *job.progress.run, [](const std::string& /*path*/) { return false; });
  EXPECT_EQ(files.iterations(), (std::vector<int64_t>{9, 4, 1}));  // 4 is the last healthy one
}

TEST_F(Keeping, AFileThatWasGivenAsInputStays) {
  write_job("max_iter: 2");
  train(kCpu);
  const std::string given = bytes_of("run_iter_2.caffemodel");
  write_solver("max_iter: 6 snapshot: 1 keep_snapshots: 1");
  ASSERT_EQ(shell(kTrain + "--snapshot run_iter_2.solverstate").status, 0);
  EXPECT_EQ(listing("run_iter*state"), "run_iter_2.solverstate run_iter_6.solverstate\n");

  write_solver("max_iter: 3 keep_snapshots: 1");
  ASSERT_EQ(shell(kTrain + "--weights run_iter_2.caffemodel").status, 0);
  EXPECT_TRUE(bytes_of("run_iter_2.caffemodel") == given);
  write_solver("max_iter: 2");  // now the run needs that very name
  ASSERT_EQ(shell(kTrain + "--weights run_iter_2.caffemodel").status, 0);
  EXPECT_TRUE(bytes_of("run_earlier_2/run_iter_2.caffemodel") == given);
  EXPECT_FALSE(bytes_of("run_iter_2.caffemodel") == given);
}

TEST_F(Keeping, SnapshotsOfADivergingRunDoNotEvictTheLastHealthyOne) {
  write_job(
      "max_iter: 100 snapshot: 1 keep_snapshots: 1 lr_policy: 'multistep' stepvalue: 5 gamma: 1e7 "
      "weight_decay: 0.01");
  EXPECT_EQ(error_from([] { train(kCpu); }).code, Code::non_finite);
  const std::vector<int64_t> left = Snapshots("run").iterations();
  ASSERT_EQ(left.size(), 2);
  EXPECT_EQ(left.back(), 5);
}

TEST_F(Keeping, ALiveRunLocksItsPrefixAndADeadOneDoesNot) {
  write_job(kForEver);
  Process first(kTrain);
  ASSERT_TRUE(first.await("Iteration 1, lr"));
  const Outcome second = shell(kTrain);
  EXPECT_EQ(second.status, 4);
  EXPECT_EQ(second.error(),
            "error[io-error]: another run is writing to the prefix run, and has locked it\n"
            "  file     run.minitrain-lock\n"
            "  help     wait for it or stop it, or give this run another snapshot_prefix\n");
  EXPECT_FALSE(fs::exists("run_earlier_1"));
  first.signal(SIGKILL);
  first.finish();
  write_solver("max_iter: 1");
  EXPECT_EQ(shell(kTrain).status, 0);
  EXPECT_FALSE(fs::exists("run.minitrain-lock"));
}

TEST_F(Keeping, NoToolWritesOverOneOfItsInputs) {
  write_job("max_iter: 1");
  train(kCpu);
  ASSERT_EQ(shell("ln -s net.prototxt link").status, 0);
  const std::string net = " --device cpu --model net.prototxt --weights run_iter_1.caffemodel ";
  const std::pair<std::string, std::string> cases[] = {
      {"mini_test" + net + "--confusion ", "run_iter_1.caffemodel"},
      {"mini_test" + net + "--trace ", "test_lmdb/data.mdb"},
      {"mini_run" + net + "--out o --save-weights ", "run_iter_1.caffemodel"},
      {"mini_check" + net + "--shapes ", "link"},
      {"mini_time" + net + "--iterations 1 --json ", "net.prototxt"},
      {kTrain + "--trace ", "net.prototxt"},
      {"mini_train --solver solver.prototxt --wrong --error-json ", "solver.prototxt"},
      {"mini_data mean train_lmdb ", "train_lmdb/data.mdb"},
      {"mini_data inspect train_lmdb --sheet ", "train_lmdb/data.mdb"},
      {"mini_export --model net.prototxt --weights run_iter_1.caffemodel --out ", "net.prototxt"}};
  for (const auto& [command, input] : cases) {
    const std::string before = bytes_of(input);
    const Outcome outcome = shell(command + input);
    EXPECT_EQ(outcome.status, 2) << command;
    EXPECT_THAT(outcome.err,
                HasSubstr(cat("would overwrite ", input, ", which is one of its inputs")))
        << command;
    EXPECT_TRUE(bytes_of(input) == before) << command;
  }
}

TEST_F(Keeping, AFileThatTheCommandDidNotNameMakesWayUnlessTheToolWroteIt) {
  write_job("max_iter: 1");
  train(kCpu);
  const std::string net = " --model net.prototxt --weights run_iter_1.caffemodel --out ";
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {"mini_export" + net + "out.prototxt", "out", ".caffemodel"},
      {"mini_run --device cpu" + net + "o", "o/loss", ".npy"},
      {"mini_data inspect train_lmdb", "contact_sheet", ".png"}};
  for (const auto& [command, stem, ending] : cases) {
    write_file(stem + ending, "the user's own");
    EXPECT_THAT(shell(command).err, HasSubstr(cat("is now ", stem, "_earlier_1", ending)));
    EXPECT_EQ(shell(command).status, 0);
    EXPECT_EQ(bytes_of(cat(stem, "_earlier_1", ending)), "the user's own");
    EXPECT_FALSE(fs::exists(cat(stem, "_earlier_2", ending))) << command;
  }
}

TEST_F(Endings, EachStoppingSignalSavesWhateverTheSolverSays) {
  write_job(kForEver);
  for (const int number : {SIGINT, SIGTERM, SIGXCPU, SIGUSR2}) {
    Process run(kTrain);
    ASSERT_TRUE(run.await("Iteration 2, lr"));
    run.signal(number);
    EXPECT_EQ(run.finish(), 0) << number;
    EXPECT_EQ(Snapshots("run").iterations().size(), 1) << number;
  }
}

TEST_F(Endings, AClosedLogSavesAndStops) {
  write_job(kForEver);
  shell("timeout 60 " + kTrain + "2>&1 | grep -q 'Iteration 5, lr'");
  EXPECT_GT(TrainingSetup({.solver = "solver.prototxt", .snapshot = "auto"}).progress.iteration, 5);
}

TEST_F(Endings, ADatasetThatChangesIsNamedAndTheRunSaved) {
  for (const char* change :
       {"truncate -s 8192 train_lmdb/data.mdb", "cat test_lmdb/data.mdb > train_lmdb/data.mdb"}) {
    write_job(kForEver);
    Process run(kTrain + "--on-fault skip");
    ASSERT_TRUE(run.await("Iteration 2, lr"));
    shell(change);
    EXPECT_EQ(run.finish(), 2);
    EXPECT_THAT(run.output(),
                HasSubstr("error[file-corrupt]: train_lmdb has changed since the run opened it"));
    EXPECT_THAT(run.output(), HasSubstr("no update used this batch; saved run_iter_"));
  }
}

TEST_F(Endings, ASnapshotThatCannotBeWrittenGoesElsewhereAndThenHome) {
  write_job(kForEver + " snapshot_prefix: 'out/run'");
  Process run(kTrain + "--no-metrics");
  ASSERT_TRUE(run.await("Iteration 2, lr"));
  shell("rm -r out; touch out");
  run.signal(SIGUSR1);
  ASSERT_TRUE(run.await("; it will be tried again, and is for now "));
  const std::vector<int64_t> rescued =
      Snapshots(split(listing("minitrain-rescue-*"), '\n')[0] + "/run").iterations();
  ASSERT_EQ(rescued.size(), 1);
  fs::remove("out");
  ASSERT_TRUE(run.await(cat("solver state to binary proto file out/run_iter_", rescued[0])));
  ASSERT_TRUE(run.await(", lr = "));
  EXPECT_EQ(shell("ls | grep rescue").out, "");

  shell("mv out kept; touch out");
  run.signal(SIGTERM);
  EXPECT_EQ(run.finish(), 4);
  EXPECT_THAT(run.output(), testing::ContainsRegex(
                                "state    saved .*minitrain-rescue-.*solverstate in its place\n$"));
  EXPECT_EQ(Snapshots("kept/run").iterations(), rescued);
}

TEST_F(Endings, ASnapshotThatCouldNeverBeWrittenIsRefusedAtTheStart) {
  write_job(cat("max_iter: 1 snapshot_prefix: '", std::string(240, 'n'), "'"));
  EXPECT_THAT(error_from([] { train(kCpu); }).message, testing::EndsWith("File name too long"));
}

TEST_F(Endings, ASnapshotBeyondCaffesLimitIsWrittenAsSafetensors) {
  // 2^28 weights: one history fits, and two do not.
  write_file("net.prototxt",
             "layer { name: 'in' type: 'DummyData' top: 'x' dummy_data_param { shape { dim: [1, "
             "8192] } } }"
             "layer { name: 'w' type: 'InnerProduct' bottom: 'x' top: 'y' loss_weight: 1 "
             "inner_product_param { num_output: 32768 } }");
  for (const auto& [type, format] : {std::pair("SGD", ".caffemodel"), {"Adam", ".safetensors"}}) {
    write_solver(cat("max_iter: 1 type: '", type, '\''));
    EXPECT_EQ(TrainingSetup({.solver = "solver.prototxt", .trains = false}).spec.snapshot_format,
              format);
  }
}

TEST_F(Endings, ResultsThatAreLostAreAnError) {
  write_job("max_iter: 1");
  train(kCpu);
  const std::string test =
      "mini_test --device cpu --model net.prototxt --weights run_iter_1.caffemodel";
  for (const std::string& command : {test, std::string("mini_check --solver solver.prototxt"),
                                     std::string("mini_data mean train_lmdb")}) {
    EXPECT_THAT(shell(command + " >/dev/full").error(),
                HasSubstr("error[io-error]: the results could not be written to standard output"));
  }
  EXPECT_EQ(shell("(" + test + " 2>/dev/full)").status, 4);
}

TEST_F(Endings, ChangedWeightsLoadWithAWarningAndDamagedBestOnesAreNotTheOnesToBeat) {
  const std::string lines = "test_interval: 10 test_whole_set: true keep_best: 'loss' ";
  write_job(lines + "max_iter: 10");
  train(kCpu);
  const std::string test =
      "mini_test --device cpu --model net.prototxt --weights run_best.caffemodel";
  EXPECT_THAT(shell(test).err, Not(HasSubstr("checksum")));
  std::string bytes = bytes_of("run_best.caffemodel");
  bytes[bytes.size() / 2] ^= 1;
  write_file("run_best.caffemodel", bytes);
  const Outcome outcome = shell(test);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err,
              HasSubstr("run_best.caffemodel is not as it was saved: its checksum does not match"));

  write_solver(lines + "max_iter: 11");
  train(kCpu, "auto");
  EXPECT_TRUE(bytes_of("run_earlier_1/run_best.caffemodel") == bytes);
  EXPECT_EQ(weights_in("run_best.caffemodel"), weights_in("run_iter_10.caffemodel"));
}

}  // namespace
}  // namespace mini
