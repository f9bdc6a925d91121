// The tools, as a user or a script calls them.
#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/formats/npy.h"
#include "tests/support/datasets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Tools);
using Commands = InFolder;

nlohmann::json json_in(const std::string& path) {
  return nlohmann::json::parse(read_file(path, "JSON"));
}

// Checks the prefix of each line of a log, and drops it with the figures that vary.
std::string shape_of_log(const std::string& path) {
  return shell(
             "sed -E 's/^I[0-9]{4} [0-9:]{8}\\.[0-9]{6} +[0-9]+ [a-z_.]+:[0-9]+\\] //; "
             "s/[0-9.e+-]+( iter\\/s|s\\/| loss\\))/X\\1/g; "
             "s/(loss|accuracy) = [0-9.e+-]+/\\1 = X/' " +
             path + " | sed -n '/^Solving/,$p'")
      .out;
}

TEST_P(Tools, TrainLogsAsCaffeDoesAndTestScoresTheResult) {
  write_job("max_iter: 40 display: 40 test_iter: 8 test_interval: 40 test_initialization: false");
  ASSERT_EQ(shell("mini_train -solver solver.prototxt 2>log" + flags()).status, 0)
      << read_file("log", "log");
  EXPECT_EQ(shape_of_log("log"),
            "Solving tiny\n"
            "Iteration 0 (X iter/s, Xs/40 iters), loss = X\n"
            "    Train net output #0: loss = X (* 1 = X loss)\n"
            "Iteration 0, lr = 0.05\n"
            "Snapshotting to binary proto file run_iter_40.caffemodel\n"
            "Snapshotting solver state to binary proto file run_iter_40.solverstate\n"
            "Iteration 40, loss = X\n"
            "Iteration 40, Testing net (#0)\n"
            "    Test net output #0: accuracy = X\n"
            "    Test net output #1: loss = X (* 1 = X loss)\n"
            "    Test metric: precision = 1\n"
            "    Test metric: recall = 1\n"
            "    Test metric: f1 = 1\n"
            "Optimization Done.\n");
  const Outcome scored = shell(
      "mini_test --model=net.prototxt --weights run_iter_40.caffemodel --iterations 8" + flags());
  EXPECT_NE(scored.err.find("] accuracy = 1\n"), std::string::npos) << scored.err;
}

TEST_P(Tools, RunWritesOutputsAndGradients) {
  write_file("net.prototxt",
             "force_backward: true layer { name: 'in' type: 'Input' top: 'x' input_param { shape { "
             "dim: [1, 2] } } }"
             "layer { name: 'fc/a' type: 'InnerProduct' bottom: 'x' top: 'y/a' inner_product_param "
             "{ num_output: 1 weight_filler { value: 3 } } }");
  write_npy("x.npy", {{2, 2}, {1, 2, 3, 4}});
  write_npy("dy.npy", {{2, 1}, {1, 10}});
  const Outcome outcome = shell(
      "mini_run --model net.prototxt --input x=x.npy --backward --top-diff y/a=dy.npy --out "
      "new/out" +
      flags());
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(read_npy("new/out/y_a.npy"), (Array{{2, 1}, {9, 21}}));
  EXPECT_EQ(read_npy("new/out/x.diff.npy"), (Array{{2, 2}, {3, 3, 30, 30}}));
  EXPECT_EQ(read_npy("new/out/fc_a.0.diff.npy"), (Array{{1, 2}, {31, 42}}));
  EXPECT_EQ(
      shell("mini_run --model net.prototxt --out out").error(),
      "error[usage]: the input x is not given\n  blob     x\n  help     add --input x=FILE.npy\n");
}

TEST_P(Tools, TimeReportsEachStepAndWritesNoSnapshot) {
  write_job("max_iter: 1 snapshot: 1");
  for (const char* what : {"--solver solver.prototxt", "--model net.prototxt"}) {
    const Outcome outcome = shell(cat("mini_time --iterations 2 --json time.json ", what, flags()));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const nlohmann::json json = json_in("time.json");
    EXPECT_GT(json["ms_per_step"], 0);
    EXPECT_GT(json["peak_bytes"], 4 * 4 * 36 * 4);
    EXPECT_EQ(json["steps"][1]["title"], "conv forward fold");
  }
  EXPECT_NE(shell("ls run_*").status, 0);
}

TEST_P(Tools, TimeShowsWhenEachStepStarts) {
  write_job("max_iter: 1");
  const Outcome outcome = shell(
      "mini_time --solver solver.prototxt --collectives --iterations 1 --json time.json" + flags());
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const nlohmann::json steps = json_in("time.json")["steps"];
  std::map<std::string, double> starts;
  for (const nlohmann::json& step : steps) starts.try_emplace(step["title"], step["start_ms"]);
  double earlier = 0;
  for (const char* title : {"conv forward", "loss backward", "all_reduce", "gate", "update"})
    EXPECT_LE(std::exchange(earlier, starts.at(title)), starts.at(title)) << title;
  EXPECT_LT(starts.at("conv forward"), starts.at("update"));
}

TEST_P(Tools, DebugAndReleaseGiveTheSameBitsAfter200IterationsOfBothExamples) {
  write_lmdb("data/fashion/train_lmdb", 100, [](int i) {
    return banded_image(i, {1, 28, 28}, 10);
  });
  write_lmdb("data/fashion/test_lmdb", 10, [](int i) { return banded_image(i, {1, 28, 28}, 10); });
  ASSERT_EQ(
      shell("seq 3000 >text && mini_data text text --tokenizer bytes --out data/characters").status,
      0);
  for (const std::string example : {"lenet", "characters"}) {
    const std::string train =
        cat("mini_train --solver solver.prototxt --no-metrics --deterministic --device ",
            on_gpu() ? "gpu" : "cpu");
    const Outcome outcome = shell(
        cat("from=", installed("share/minitrain/models/" + example),
            "; sed -E 's/batch_size: [0-9]+/batch_size: 8/; s/window: [0-9]+/window: 8/' "
            "$from/train_val.prototxt "
            ">train_val.prototxt"
            "; sed -E '/^(test_|keep_best|snapshot_format)/d; s/^max_iter.*/max_iter: 200/; "
            "s/^base_lr.*/base_lr: 0.005/' "
            "$from/solver.prototxt >solver.prototxt; ",
            train, " && mv snapshots release && ", train,
            " --mode debug && diff -r release snapshots && ls release && rm -r release snapshots"));
    EXPECT_EQ(outcome.out,
              cat(example, "_iter_200.caffemodel\n", example, "_iter_200.solverstate\n"))
        << outcome.err;
  }
}

TEST_P(Tools, DiffSaysIdenticalCloseOrWhereTheyPart) {
  write_job("max_iter: 3 test_iter: 1 test_interval: 2");
  const auto diff = [](const std::string& other, const std::string& more = "") {
    const std::string train = "mini_train --solver solver.prototxt" + flags();
    return shell(cat(train, "--trace a && ", train, other, " --trace b && mini_diff a b ", more));
  };
  const Outcome debug = diff("--mode debug");
  EXPECT_EQ(debug.status, 0);
  EXPECT_TRUE(debug.out.starts_with("The runs are identical")) << debug.out << debug.err;
  EXPECT_EQ(diff("--no-fuse").status, 0);
  EXPECT_TRUE(diff("--precision bf16").out.starts_with("The runs agree within tolerance"));
  const Outcome strict = diff("--precision bf16", "--tolerance 1e-4");
  EXPECT_EQ(strict.status, 1);
  EXPECT_TRUE(strict.out.starts_with(
      "The runs differ at test iteration 0, forward, layer relu, conv\n  by       0.00"))
      << strict.out;
  EXPECT_TRUE(diff("--trace-iterations 1").out.starts_with("The runs differ: after "));
  EXPECT_EQ(shell("mini_diff a net.prototxt").status, 2);
}

TEST_F(Commands, AFaultIsAlsoWrittenAsJson) {
  write_job("max_iter: 9");
  write_lmdb("train_lmdb", 9, [](int i) {
    return Record{banded_image(i).values, i == 6 ? 5.0F : 0};
  });
  EXPECT_EQ(
      shell("mini_train --solver solver.prototxt --device cpu --error-json error.json").status, 3);
  nlohmann::json json = json_in("error.json");
  for (const char* text : {"message", "help", "because", "state"}) EXPECT_EQ(json.erase(text), 1);
  EXPECT_EQ(
      json,
      nlohmann::json::parse(
          R"({"code": "label-out-of-range", "layer": "loss", "layer_type": "SoftmaxWithLoss", "blob": "label",
      "file": "net.prototxt", "line": 9, "index": [2], "value": 5, "allowed": [0, 4], "iteration": 1, "phase": "train", "pass": "forward",
      "source": "train_lmdb", "record": "record006"})"));
}

TEST_F(Commands, CheckScansWholeDatasets) {
  write_job("max_iter: 9 test_iter: 1 test_interval: 1");
  EXPECT_EQ(
      shell("mini_check --solver solver.prototxt --scan-data --shapes shapes.json --allow "
            "test-coverage | tail -n 5")
          .out,
      "train_lmdb: 40 records, 0 bad\n  label: 4 labels (0: 10, 1: 10, 2: 10, 3: 10)\n"
      "test_lmdb: 40 records, 0 bad\n  label: 4 labels (0: 10, 1: 10, 2: 10, 3: 10)\nNo problem "
      "found\n");
  EXPECT_EQ(json_in("shapes.json").dump(),
            R"({"conv":[4,4,6,6],"data":[4,1,8,8],"label":[4],"loss":[],"score":[4,4]})");

  write_lmdb("train_lmdb", 41, [](int i) {
    return i == 7 ? Record{Array::zeros({1, 9, 8})}
                  : Record{banded_image(i).values, i == 40 ? 4.0F : 1};
  });
  EXPECT_EQ(shell("mini_check --solver solver.prototxt").status, 0);
  const Outcome scan =
      shell("mini_check --solver solver.prototxt --scan-data --error-json error.json");
  EXPECT_EQ(scan.status, 3);
  EXPECT_NE(scan.out.find("train_lmdb: 41 records, 2 bad\n  label: 2 labels (1: 39, 4: 1)\n"),
            std::string::npos)
      << scan.out;
  const nlohmann::json json = json_in("error.json");
  EXPECT_EQ(json["record"], "record007");
  EXPECT_EQ(json["further"][0]["record"], "record040");
  EXPECT_EQ(json["further"][0]["iteration"], 10);
}

TEST_F(Commands, AFailedWriteLeavesTheLastSnapshotWhole) {
  write_job("max_iter: 1");
  ASSERT_EQ(shell("mini_train --solver solver.prototxt --device cpu && mkdir kept && cp run_* kept")
                .status,
            0);
  const Outcome outcome = shell(
      "(ulimit -f 2; mini_train --solver solver.prototxt --device cpu 2>&1; echo $?) | tail -n 5");
  EXPECT_EQ(outcome.out,
            "error[io-error]: cannot write run_iter_N: File too large\n"
            "  file     run_iter_N\n"
            "  because  a snapshot takes 5.1 KiB\n"
            "  help     raise the limit on a file's size, which ulimit -f shows\n4\n");
  EXPECT_EQ(shell("for f in run_*; do cmp $f kept/$f || exit 1; done").status, 0);
}

TEST_F(Commands, EachToolHasHelpAndRefusesABadFlag) {
  for (const std::string tool : {"mini_train", "mini_test", "mini_run", "mini_time", "mini_check",
                                 "mini_diff", "mini_data", "mini_export"}) {
    const Outcome help = shell(tool + " --help");
    EXPECT_EQ(help.status, 0);
    EXPECT_NE(help.out.find("Examples:\n  " + tool), std::string::npos);
    const Outcome bad = shell(tool + " --versoin");
    EXPECT_EQ(bad.status, 2);
    EXPECT_EQ(bad.err,
              "error[usage]: there is no option --versoin\n  help     did you mean --version?\n");
  }
  EXPECT_EQ(shell("mini_train --solver s --mode fast").err,
            "error[usage]: --mode cannot be \"fast\"\n  help     use one of release, debug\n");
  EXPECT_EQ(shell("mini_train --solver s --gpu 0,x").status, 2);
  EXPECT_EQ(shell("mini_test --model m --weights w --iterations 0").status, 2);
}

}  // namespace
}  // namespace mini
