#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>

#include "core/base/error_json.h"
#include "core/base/files.h"
#include "core/base/host.h"
#include "core/train/run_training.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/process.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

MINI_ON_EACH_DEVICE(OneRank);
using RankJobs = InFolder;

// On a GPU the ranks share the card. They talk over loopback, and yield while they wait.
class SeveralRanks : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (!std::filesystem::exists(installed("lib/libminitrain_mpi.so")) ||
        shell("command -v mpirun").status != 0)
      GTEST_SKIP() << "this build or machine has no MPI";
  }

  static std::string environment() {
    return "env OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo "
           "OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_pml=ob1 OMPI_MCA_orte_execute_quiet=1 "
           "OMPI_MCA_mpi_yield_when_idle=1 OMP_NUM_THREADS=1 ASAN_OPTIONS=detect_leaks=0 ";
  }
  static std::string program() { return "mini_train --solver solver.prototxt" + flags(); }
  static std::string on_ranks(int count) {
    return cat(environment(), program(), "--ranks ", count);
  }

  // Rank 1 runs the script `other` in place of the program.
  static std::string beside(const std::string& other, int timeout = 60) {
    write_file("rank0", cat("exec ", program(), "--rank-timeout ", timeout));
    write_file("rank1", other);
    return environment() +
           "mpirun --allow-run-as-root --oversubscribe --bind-to none -np 2 "
           "sh -c '. ./rank$OMPI_COMM_WORLD_RANK'";
  }

  // Open MPI 5 cannot be kept from adding a note between rules.
  static std::string report(const Outcome& outcome) {
    const std::string all = outcome.error();
    return all.substr(0, all.find(std::string(74, '-') + "\nprterun "));
  }

  static std::string rank_line(int rank) {
    return cat("  rank     ", rank, " on ", host_name(), '\n');
  }
};
INSTANTIATE_TEST_SUITE_P(, SeveralRanks, testing::Values(DeviceChoice::cpu, DeviceChoice::gpu),
                         [](const auto& test) {
                           return test.param == DeviceChoice::cpu ? "Cpu" : "Gpu";
                         });

void expect_close(const Array& a, const Array& b) {
  EXPECT_THAT(a.values, testing::Pointwise(testing::FloatNear(1e-5), b.values));
}

Array figures() {
  Array all;
  for (const std::string& line :
       split(shell("grep -v train,loss run_metrics.csv | tail -n +2 | cut -d, -f4").out, '\n'))
    all.values.push_back(std::stof(line));
  EXPECT_GT(all.values.size(), 0);
  return all;
}

// Record 29 is in batch 7, which is rank 1's in iteration 3.
void spoil_record(const std::function<void(Record&)>& spoil) {
  write_lmdb("train_lmdb", 40, [&](int i) {
    Record record = banded_image(i);
    record.floats = true;
    if (i == 29) spoil(record);
    return record;
  });
}

TEST_P(SeveralRanks, MatchOneProcessWithThatIterSize) {
  for (const auto& [ranks, each] : {std::pair{2, 1}, {3, 1}, {2, 2}}) {
    const std::string lines =
        cat("max_iter: 12 snapshot: 6 display: 4 clip_gradients: 3 test_interval: 6 ",
            ranks == 2 ? "test_iter: 3" : "test_whole_set: true", " iter_size: ");
    write_job(cat(lines, ranks * each), "", "crop_size: 7 mirror: true");
    write_lmdb("test_lmdb", 38, [](int i) { return banded_image(100 + i); });
    replace_in("net.prototxt", "batch_size: 4", "batch_size: 4 shuffle: true");
    ASSERT_EQ(shell(program()).status, 0);
    const Array alone = weights_in("run_iter_12.caffemodel");
    const Array alone_figures = figures();

    write_solver(cat(lines, each));
    const Outcome together = shell("rm -r run_*; " + on_ranks(ranks));
    ASSERT_EQ(together.status, 0) << together.err;
    expect_close(weights_in("run_iter_12.caffemodel"), alone);
    expect_close(figures(), alone_figures);
    EXPECT_THAT(together.err, testing::HasSubstr("Solving"));
    EXPECT_EQ(together.err.find("Solving"), together.err.rfind("Solving"));

    write_solver(cat(lines, ranks * each));
    ASSERT_EQ(shell("rm run_iter_12.*; " + program() + "--snapshot auto").status, 0);
    expect_close(weights_in("run_iter_12.caffemodel"), alone);
  }
}

TEST_P(SeveralRanks, JudgeARegressionAsOneProcessDoes) {
  write_job("max_iter: 0 test_interval: 1 test_whole_set: true");
  write_lmdb("test_lmdb", 13, [](int i) {
    return Record{banded_image(i).values, static_cast<float>(i * i)};
  });
  replace_in("net.prototxt", "inner_product_param { num_output: 4",
             "inner_product_param { num_output: 1");
  replace_in("net.prototxt", "SoftmaxWithLoss", "EuclideanLoss");
  replace_in("net.prototxt", "type: 'Accuracy'", "type: 'L1Loss'");
  const auto r2 = [](const std::string& command) {
    return std::stod(
        shell("rm -rf run_*; " + command + " && grep ,r2, run_metrics.csv | cut -d, -f4").out);
  };
  EXPECT_NEAR(r2(on_ranks(2)), r2(program()), 1e-6);
}

// The stored mean and its count, after one iteration, are the mean of those of the ranks' batches.
TEST_P(SeveralRanks, AverageTheirStatistics) {
  write_lmdb("train_lmdb", 2, [](int i) {
    return Record{{{1, 1, 2}, {10.0F * static_cast<float>(i), 2}}};
  });
  write_file(
      "net.prototxt",
      "layer { name: 'in' type: 'Data' top: 'x' data_param { source: 'train_lmdb' batch_size: 1 } }"
      "layer { name: 'norm' type: 'BatchNorm' bottom: 'x' top: 'y' loss_weight: 1 }");
  write_solver("max_iter: 1");
  ASSERT_EQ(shell(on_ranks(2)).status, 0);
  expect_close(weights_in("run_iter_1.caffemodel"), {{3}, {(1 + 6) / 2.0F, (2 + 32) / 2.0F, 1}});
}

TEST_P(SeveralRanks, ABadLabelOnOneStopsAllWithOneReportAndASnapshot) {
  write_job("max_iter: 3", kBatchNorm);
  spoil_record([](Record& record) { record.label = 4; });
  ASSERT_EQ(shell(on_ranks(2)).status, 0);
  const std::string clean = take_snapshot("run_iter_3");
  write_solver("max_iter: 50");
  for (const char* mode : {" --mode release", " --mode debug"}) {
    const Outcome outcome = shell(on_ranks(2) + mode + " --error-json error.json");
    EXPECT_EQ(outcome.status, 3);
    EXPECT_EQ(report(outcome),
              "error[label-out-of-range]: label 4 is outside [0, 4)\n"
              "  layer    loss (SoftmaxWithLoss), net.prototxt:9\n"
              "  blob     label[1], train iteration 3\n"
              "  record   \"record029\" in train_lmdb\n" +
                  rank_line(1) +
                  "  because  layer score has num_output: 4 (net.prototxt:8)\n"
                  "  help     labels count from 0: set num_output to 5, or give 4 as "
                  "loss_param.ignore_label\n"
                  "  state    no update used this batch; saved run_iter_3.solverstate\n");
    EXPECT_EQ(error_from_json(read_file("error.json", "error")).text(), report(outcome));
    EXPECT_TRUE(take_snapshot("run_iter_3") == clean) << mode;
  }
}

TEST_P(SeveralRanks, ANanOrABadRecordIsTracedToItsRank) {
  write_job("max_iter: 50 iter_size: 3");
  for (const bool nan : {true, false}) {
    spoil_record([&](Record& record) {
      nan ? void(record.values.values[5] = NAN) : void(record.values = Array::zeros({1, 3, 3}));
    });
    for (const char* mode : {" --mode release", " --mode debug"}) {
      EXPECT_EQ(shell(on_ranks(2) + mode + " --error-json error.json").status, 3);
      const Error error = error_from_json(read_file("error.json", "error"));
      EXPECT_EQ(std::tuple(error.code, error.layer, error.record, error.rank, error.iteration,
                           error.state),
                std::tuple(nan ? Code::non_finite : Code::record_invalid, "train", "record029", 1,
                           1, "no update used this batch; saved run_iter_1.solverstate"))
          << mode;
    }
  }
}

TEST_P(SeveralRanks, MayEachHaveABatchOfAnotherShape) {
  write_lmdb("train_lmdb", 9, [](int i) { return banded_image(i, {1, 4 + i, 12 - i}); });
  write_file("net.prototxt",
             "layer { name: 'in' type: 'Data' top: 'x' transform_param { scale: 0.001 } data_param "
             "{ source: 'train_lmdb' batch_size: 1 } }"
             "layer { name: 'c' type: 'Convolution' bottom: 'x' top: 'y' loss_weight: 0.01 "
             "convolution_param { num_output: 2 kernel_size: 3 } }");
  write_solver("max_iter: 7 display: 2 iter_size: 2");
  ASSERT_EQ(shell(program()).status, 0);
  const Array alone = weights_in("run_iter_7.caffemodel");
  write_solver("max_iter: 7 display: 2");
  ASSERT_EQ(shell("rm run_iter*; " + on_ranks(2)).status, 0);
  expect_close(weights_in("run_iter_7.caffemodel"), alone);
}

TEST_P(SeveralRanks, SkipABadBatchTogether) {
  write_job("max_iter: 10 iter_size: 2");
  spoil_record([](Record& record) { record.label = 4; });
  ASSERT_EQ(shell(program() + "--on-fault skip").status, 0);
  const Array alone = weights_in("run_iter_10.caffemodel");
  write_solver("max_iter: 10");
  const Outcome outcome = shell("rm run_iter*; " + on_ranks(2) + " --on-fault skip");
  EXPECT_THAT(outcome.err, HasSubstr("Skipped 2 iterations"));
  expect_close(weights_in("run_iter_10.caffemodel"), alone);
}

TEST_P(SeveralRanks, ABadTestRecordIsMetByOneRankOnly) {
  write_job("max_iter: 9 test_interval: 2 test_initialization: false test_whole_set: true");
  write_lmdb("test_lmdb", 40, [](int i) {
    return i == 17 ? Record{Array::zeros({1, 8, 8}), 9} : banded_image(i);
  });
  const Outcome outcome = shell(on_ranks(2));
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(report(outcome),
              HasSubstr("label[2], test iteration 2\n  record   \"record017\" in test_lmdb\n" +
                        rank_line(1)));
  EXPECT_THAT(report(outcome), testing::EndsWith("  state    saved run_iter_2.solverstate\n"));
}

TEST_P(SeveralRanks, ADifferenceIsNamedBeforeTraining) {
  write_job("max_iter: 1");
  ASSERT_EQ(shell(program() + "&& mv run_iter_1.caffemodel old.caffemodel").status, 0);
  const auto with = [&](const std::string& change, const std::string& more_flags = "") {
    write_lmdb("short_lmdb", 30, [](int i) { return banded_image(i); });
    const Outcome outcome =
        shell(cat("rm -rf other; mkdir other; cp -r *.prototxt *_lmdb other; (cd other; ", change,
                  "); ", beside("cd other; exec " + program() + more_flags)));
    EXPECT_EQ(outcome.status, 4) << outcome.err;
    return report(outcome);
  };
  EXPECT_EQ(with("sed -i 's/ratio: 0.2/ratio: 0.3/' net.prototxt"),
            "error[rank-mismatch]: rank 1 differs from rank 0 in layer drop of the train net\n"
            "  file     net.prototxt:7\n" +
                rank_line(1) + "  help     give every rank the same files, flags and build\n");
  EXPECT_THAT(with("sed -i s/0.05/0.06/ solver.prototxt"), HasSubstr("in the solver\n"));
  EXPECT_THAT(with("cp short_lmdb/* train_lmdb"),
              HasSubstr("in the size of train_lmdb\n" + rank_line(1) +
                        "  because  it has 30 records, and rank 0 has 40 records\n"));
  EXPECT_THAT(with("true", "--weights ../old.caffemodel"),
              HasSubstr("in the weights of layer conv of the train net\n"));
  EXPECT_THAT(with("true", "--mode debug"), HasSubstr("in --mode\n"));
}

// Rank 1 leaves its process id in a file, and gets a signal once training is under way.
int after_signal_to_rank_one(Process& job, int signal) {
  EXPECT_TRUE(job.await("Iteration 20, lr")) << job.output();
  kill(std::stoi(read_file("pid", "process id")), signal);
  return job.finish();
}

TEST_P(SeveralRanks, AKilledOrStuckRankEndsTheJob) {
  write_job("max_iter: 100000000 display: 20");
  const std::string command = beside("echo $$ > pid; exec " + program(), 10);
  Process killed(command);
  EXPECT_NE(after_signal_to_rank_one(killed, SIGKILL), 0);
  Process stuck(command);
  EXPECT_EQ(after_signal_to_rank_one(stuck, SIGSTOP), 4);
  EXPECT_THAT(
      stuck.output(),
      HasSubstr("error[rank-mismatch]: the job has not moved for 10 s: a rank is lost or stuck\n"));
}

TEST_P(SeveralRanks, TheLauncherPassesOnAStopAndReportsALostRank) {
  write_job("max_iter: 100000000 display: 20 snapshot_prefix: 'run'");
  Process stopped(on_ranks(2));
  ASSERT_TRUE(stopped.await("Iteration 20, lr")) << stopped.output();
  stopped.signal(SIGUSR1);
  ASSERT_TRUE(stopped.await("Snapshotting solver state") && stopped.await("lr = "));
  stopped.signal(SIGTERM);
  EXPECT_EQ(stopped.finish(), 0);
  EXPECT_EQ(shell("ls run_iter_* | wc -l").out, "4\n");

  // The log's prefix holds the process id of rank 0.
  Process lost(on_ranks(2));
  ASSERT_TRUE(lost.await("Solving")) << lost.output();
  kill(std::stoi(split(split(lost.output(), '\n').back(), ' ')[2]), SIGKILL);
  EXPECT_EQ(lost.finish(), 4);
  EXPECT_THAT(lost.output(),
              HasSubstr("error[rank-mismatch]: a rank was lost, and the job has ended\n"));
}

// As a scheduler does. The log's prefix holds the process id of rank 0, whose parent is mpirun.
TEST_P(SeveralRanks, SurviveASuspensionAndASigtermToAllOfTheirProcesses) {
  write_job("max_iter: 100000000 display: 20 snapshot_after_train: false");
  Process job(on_ranks(2) + " --rank-timeout 8");
  ASSERT_TRUE(job.await("Iteration 20, lr")) << job.output();
  const std::string all =
      cat("m=$(awk '/^PPid/ { print $2 }' /proc/", split(split(job.output(), '\n').back(), ' ')[2],
          "/status); all=\"$m $(cat /proc/$m/task/*/children)\"; ");
  ASSERT_EQ(shell(all + "kill -STOP $all; sleep 9; kill -CONT $all; kill -TERM $all").status, 0);
  EXPECT_EQ(job.finish(), 0) << job.output();
  EXPECT_EQ(shell("ls run_iter_* | wc -l").out, "2\n");
}

TEST_P(SeveralRanks, SaveWhenTheirLogIsClosed) {
  write_job("max_iter: 100000000 display: 20");
  shell("timeout 100 " + on_ranks(2) + " 2>&1 | grep -q 'Iteration 20, lr'");
  EXPECT_EQ(shell("ls run_iter_* | wc -l").out, "2\n");
}

TEST_P(SeveralRanks, LowerTheLossScaleTogether) {
  write_job("max_iter: 4 base_lr: 1e-5");
  replace_in("net.prototxt", "top: 'loss'", "top: 'loss' loss_weight: 4096");
  ASSERT_EQ(shell(on_ranks(2)).status, 0);
  const Array exact = weights_in("run_iter_4.caffemodel");
  for (const char* mode : {"release", "debug"}) {
    std::string command = on_ranks(2);
    const Outcome half =
        shell(cat(command.replace(command.find("fp32"), 4, "fp16"), " --mode ", mode));
    ASSERT_EQ(half.status, 0) << half.err;
    EXPECT_LT(relative_difference(weights_in("run_iter_4.caffemodel"), exact), 5e-3) << mode;
  }
}

TEST_P(SeveralRanks, RefuseALauncherThatMpiDoesNotSpeakTo) {
  write_job("max_iter: 1");
  EXPECT_EQ(
      shell(environment() + "PMI_SIZE=3 PMI_RANK=0 " + program()).error(),
      "error[rank-mismatch]: the launcher started 3 ranks, and MPI has joined 1\n"
      "  help     use the mpirun of the MPI that minitrain was built with, or srun --mpi=pmix\n");
}

// The replay that traces the NaN is larger than the plan, and so moves the arena under the graph.
TEST_P(OneRank, GoesOnAfterASkippedNanAsAPlainRunDoes) {
  write_job("max_iter: 9");
  write_lmdb("train_lmdb", 40, [](int i) {
    Record record = banded_image(i);
    record.floats = true;
    if (i == 13) record.values.values[5] = NAN;
    return record;
  });
  std::vector<std::string> ends;
  for (const bool collective : {false, true}) {
    Ranks one(collective);
    Solver solver({.solver = "solver.prototxt", .settings = settings()}, nullptr, one);
    run_training(solver, {.max_skips = 1});
    ends.push_back(take_snapshot("run_iter_9"));
  }
  EXPECT_TRUE(ends[0] == ends[1]);
}

// On a GPU this is NCCL, captured in the graph.
TEST_P(OneRank, OnThePathOfSeveralGivesThePlainRunsBits) {
  write_job("max_iter: 9 iter_size: 2 test_iter: 2 test_interval: 4", kBatchNorm);
  train(settings());
  const std::string plain = take_snapshot("run_iter_9");
  for (const bool debug : {false, true}) {
    Ranks one(true);
    Solver solver({.solver = "solver.prototxt", .settings = settings(debug)}, nullptr, one);
    run_training(solver);
    EXPECT_TRUE(take_snapshot("run_iter_9") == plain);
  }
}

TEST_F(RankJobs, SlurmsTasksMustBeConnectedUnlessThereIsOne) {
  write_job("max_iter: 1");
  const std::string program = " mini_train --solver solver.prototxt --device cpu";
  EXPECT_EQ(shell("SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0" + program).status, 0);
  EXPECT_EQ(shell("SLURM_STEP_NUM_TASKS=4" + program).error(),
            "error[usage]: srun started 4 tasks that cannot reach each other\n"
            "  help     use srun --mpi=pmix, or mpirun; if each task is a job of its own, pass "
            "--ranks 1\n");
  EXPECT_EQ(shell("SLURM_STEP_NUM_TASKS=4" + program + " --ranks 1").status, 0);
}

TEST_F(RankJobs, AFailureOfMpirunItselfIsNotBlamedOnARank) {
  write_job("max_iter: 1");
  const Outcome outcome = shell(
      "printf '#!/bin/sh\\nexit 213\\n' > mpirun; chmod +x mpirun; "
      "PATH=$PWD:$PATH mini_train --solver solver.prototxt --device cpu --ranks 2");
  EXPECT_EQ(outcome.status, 4);
  EXPECT_EQ(outcome.error(),
            "error[rank-mismatch]: mpirun failed with status 213\n"
            "  help     if it gave no reason, run again with OMPI_MCA_orte_execute_quiet=0\n");
}

TEST_F(RankJobs, ABucketLeavesAsSoonAsItIsFull) {
  std::string text =
      "layer { name: 'in' type: 'DummyData' top: 'x' dummy_data_param { shape { dim: [1, 2000] } } "
      "}";
  for (const char* name : {"a", "b", "c"})
    text += cat("layer { name: '", name,
                "' type: 'InnerProduct' bottom: 'x' top: 'x' inner_product_param { num_output: "
                "2000 bias_term: false } ",
                *name == 'c' ? "loss_weight: 1 }" : "}");
  const Plan plan =
      plan_from(net_from(text), {.collective = true, .backward = true, .update = UpdateRule{}});
  std::vector<std::string> order;
  for (const Step& step : plan.steps) {
    if (step.name == "all_reduce") order.push_back(cat("sum ", step.arguments.size() - 1));
    if (step.name == "weights") order.push_back(plan.nodes[step.node].spec.name);
  }
  EXPECT_EQ(join(order), "c, b, sum 2, a, sum 1, sum 0");
}

}  // namespace
}  // namespace mini
