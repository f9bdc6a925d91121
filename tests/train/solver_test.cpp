#include "core/base/files.h"
#include "core/train/run_training.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Solvers);
using SolverFiles = InFolder;

// One weight that starts at 1, and whose gradient is 2 in every pass.
float weight_after(const std::string& lines, const Settings& settings) {
  write_file("net.prototxt",
             "layer { name: 'in' type: 'DummyData' top: 'x' dummy_data_param { shape { dim: [1, 1] "
             "} data_filler { value: 2 } } }"
             "layer { name: 'w' type: 'InnerProduct' bottom: 'x' top: 'y' loss_weight: 1 "
             "inner_product_param { num_output: 1 bias_term: false weight_filler { value: 1 } } }");
  write_solver("base_lr: 0.1 " + lines +
               (lines.find("momentum") == std::string::npos ? " momentum: 0" : ""));
  Solver solver({.solver = "solver.prototxt", .settings = settings});
  run_training(solver);
  return solver.device_state().read(solver.setup().keyed[0].keys[0], {{1, 1}}).values[0];
}

TEST_P(Solvers, TakeTheStepsOfCaffesFormulas) {
  const std::pair<const char*, double> cases[] = {
      {"max_iter: 2 momentum: 0.5", 0.2 + 0.3},
      {"max_iter: 1 weight_decay: 0.5", 0.25},
      {"max_iter: 2 weight_decay: 1 regularization_type: 'L1'", 0.6},
      {"max_iter: 1 iter_size: 3", 0.2},
      {"max_iter: 1 iter_size: 2 clip_gradients: 1", 0.05},
      {"max_iter: 2 type: 'Nesterov' momentum: 0.5", 0.3 + 0.35},
      {"max_iter: 2 type: 'AdaGrad'", 0.1 + 0.2 / std::sqrt(8)},
      {"max_iter: 1 type: 'RMSProp' rms_decay: 0.75", 0.2},
      {"max_iter: 1 type: 'AdaDelta' momentum: 0.5 delta: 2", 0.2 * std::sqrt(0.5)},
      {"max_iter: 3 solver_type: ADAM momentum: 0.9", 0.3},
      {"max_iter: 3 lr_policy: 'step' stepsize: 2 gamma: 0.5", 0.2 * 2.5},
      {"max_iter: 4 lr_policy: 'multistep' stepvalue: [1, 3] gamma: 0.5", 0.2 * 2.25},
      {"max_iter: 3 lr_policy: 'exp' gamma: 0.5", 0.2 * 1.75},
      {"max_iter: 2 lr_policy: 'inv' gamma: 1 power: 2", 0.2 * 1.25},
      {"max_iter: 2 lr_policy: 'poly' power: 2", 0.2 * 1.25},
      {"max_iter: 2 lr_policy: 'sigmoid' gamma: 1 stepsize: 1",
       0.2 * (1 / (1 + std::exp(1)) + 0.5)},
      {"max_iter: 5 warmup_iter: 4", 0.2 * (0.25 + 0.5 + 0.75 + 1 + 1)},
      {"max_iter: 3 lr_policy: 'cosine'", 0.2 * (1 + 0.75 + 0.25)},
      {"max_iter: 4 lr_policy: 'cosine' warmup_iter: 2 min_lr: 0.02", 0.2 * (0.5 + 1 + 1 + 0.6)},
      {"max_iter: 2 type: 'AdamW' momentum: 0.9 weight_decay: 0.5", 0.15 + 0.1 + 0.05 * 0.85},
      {"max_iter: 1 type: 'Adam' momentum2: 0.75 delta: 2", 0.1 / 3},
      {"max_iter: 1 type: 'AdamW' momentum2: 0.75 delta: 2", 0.1 / 2},
  };
  for (const auto& [lines, change] : cases)
    EXPECT_NEAR(weight_after(lines, settings()), 1 - change, 1e-5) << lines;
}

// Weight decay makes the gradient 2 + 4 w, so that it changes and every history matters.
TEST_P(Solvers, HistoriesDecayAsTheirFormulasSay) {
  using Rule = std::function<double(double g, double& a, double& b, int t)>;
  const std::pair<const char*, Rule> rules[] = {
      {"type: 'RMSProp' rms_decay: 0.75",
       [](double g, double& a, double&, int) {
         return g / std::sqrt(a = 0.75 * a + 0.25 * g * g);
       }},
      {"type: 'AdaDelta' momentum: 0.6 delta: 2",
       [](double g, double& a, double& b, int) {
         const double step = g * std::sqrt((b + 2) / ((a = 0.6 * a + 0.4 * g * g) + 2));
         b = 0.6 * b + 0.4 * step * step;
         return step;
       }},
      {"type: 'Adam' momentum: 0.5 momentum2: 0.8", [](double g, double& a, double& b, int t) {
         a = 0.5 * a + 0.5 * g;
         b = 0.8 * b + 0.2 * g * g;
         return a / (1 - std::pow(0.5, t)) / std::sqrt(b / (1 - std::pow(0.8, t)));
       }}};
  for (const auto& [lines, rule] : rules) {
    double w = 1, a = 0, b = 0;
    for (int t = 1; t <= 4; ++t) w -= 0.1 * rule(2 + 4 * w, a, b, t);
    EXPECT_NEAR(weight_after(cat("max_iter: 4 weight_decay: 4 ", lines), settings()), w, 1e-5)
        << lines;
  }
}

TEST_P(Solvers, ResumeExactlyEvenAfterTheSnapshotHasMoved) {
  for (const char* type : {"SGD", "Adam"}) {
    write_job(
        cat("type: '", type,
            "' base_lr: 0.01 max_iter: 14 snapshot: 7 iter_size: 2 test_iter: 3 test_interval: 7 "
            "lr_policy: 'multistep' stepvalue: [3, 9] gamma: 0.5"),
        "", "crop_size: 6 mirror: true");
    Settings how = settings();
    how.seed = 123;
    train(how);
    const std::string unbroken = take_snapshot("run_iter_14");
    ASSERT_EQ(shell("mkdir -p moved && mv run_iter_7.* moved").status, 0);
    train(settings(), "moved/run_iter_7.solverstate");
    EXPECT_TRUE(take_snapshot("run_iter_14") == unbroken) << type;
  }
}

TEST_P(Solvers, SaveWhenAskedToStop) {
  write_job("max_iter: 100");
  int polls = 0;
  Solver solver({.solver = "solver.prototxt", .settings = settings()});
  run_training(
      solver, {[&] {
        return ++polls == 3 ? Request::snapshot : polls == 6 ? Request::stop : Request::none;
      }});
  EXPECT_EQ(shell("ls run_*state").out, "run_iter_2.solverstate\nrun_iter_5.solverstate\n");
}

const Settings kCpu{.device = DeviceChoice::cpu};

TEST_F(SolverFiles, WeightsOfAnotherClassCountAreRefusedBeforeTraining) {
  write_job("max_iter: 1");
  train(kCpu);
  replace_in("net.prototxt", "num_output: 4", "num_output: 7");
  EXPECT_EQ(error_text([] { train(kCpu, "", {"run_iter_1.caffemodel"}); }),
            "error[weights-mismatch]: parameter 0 has the shape [7, 144], and "
            "run_iter_1.caffemodel holds [4, 144]\n"
            "  layer    score (InnerProduct), net.prototxt:8\n"
            "  help     to train this layer afresh, pass --reinit-changed or give it a new name; "
            "to keep its weights, "
            "restore its options and its input's size\n");
  EXPECT_EQ(TrainingSetup({.solver = "solver.prototxt",
                           .weights = {"run_iter_1.caffemodel"},
                           .reinit_changed = true})
                .notes,
            (std::vector<std::string>{"Loaded 1 layer: conv",
                                      "Changed in shape, and left at their fillers: score"}));
  replace_in("net.prototxt", "name: 'score'", "name: 'score7'");
  EXPECT_EQ(
      TrainingSetup({.solver = "solver.prototxt", .weights = {"run_iter_1.caffemodel"}}).notes,
      (std::vector<std::string>{"Loaded 1 layer: conv",
                                "Left at their fillers: score7 (the file has score)",
                                "Not in the net, and ignored: score"}));
}

TEST_F(SolverFiles, AHistoryOfAnotherClassCountIsRefusedBeforeTraining) {
  write_job("max_iter: 1");
  train(kCpu);
  const std::string state = read_file("run_iter_1.solverstate", "state");
  write_file("old.solverstate",
             state.substr(0, state.rfind("\xa2\xc3\x0d")));  // as Caffe writes it
  replace_in("net.prototxt", "num_output: 4", "num_output: 7");
  train(kCpu);
  EXPECT_EQ(
      error_text([] { train(kCpu, "old.solverstate"); }),
      "error[state-mismatch]: parameter 0 has the shape [7, 144], and its history in "
      "old.solverstate has [4, 144]\n"
      "  layer    score (InnerProduct), net.prototxt:8\n"
      "  help     start a new history from these weights with --weights run_iter_1.caffemodel\n");
  write_solver("max_iter: 2 type: 'Nesterov'");
  EXPECT_EQ(error_from([] { train(kCpu, "run_iter_1.solverstate"); }).message,
            "the state was written by SGD, and the solver is Nesterov");
}

TEST_F(SolverFiles, DamagedWeightsAndStatesAreNamed) {
  write_job("max_iter: 1");
  train(kCpu);
  const std::string whole = read_file("run_iter_1.caffemodel", "weights");
  for (const std::string& content : {std::string(), whole.substr(0, whole.size() / 2),
                                     std::string("version https://git-lfs.github.com/spec/v1\n")}) {
    write_file("bad.caffemodel", content);
    const Error error = error_from([] { train(kCpu, "", {"bad.caffemodel"}); });
    EXPECT_EQ(std::tuple(error.code, error.where.file),
              std::tuple(Code::file_corrupt, "bad.caffemodel"));
  }
  EXPECT_EQ(error_from([] { train(kCpu, "run_iter_1.caffemodel"); }).code, Code::file_corrupt);
}

TEST_F(SolverFiles, EveryProblemOfASolverAndItsNetsComesAtOnce) {
  write_job("max_iter: 1\nlr_policy: 'step'\ntype: 'Adem'\nsnapshot_prefix: 'net.prototxt/run'",
            "layer { name: 'x' type: 'Nope' }");
  EXPECT_EQ(error_text([] { train(kCpu); }),
            "error[config-invalid]: there is no type \"Adem\"\n"
            "  file     solver.prototxt:8\n"
            "  help     did you mean Adam?\n"
            "error[config-invalid]: lr_policy \"step\" needs a stepsize of 1 or more\n"
            "  file     solver.prototxt:7\n"
            "  help     set stepsize to the iterations between changes of the rate\n"
            "error[io-error]: cannot write net.prototxt/run_iter_1.solverstate: net.prototxt is a "
            "file, not a "
            "folder\n"
            "  file     net.prototxt\n"
            "  help     rename that file, or choose another folder\n"
            "error[unknown-layer]: there is no layer type \"Nope\"\n"
            "  layer    x (Nope), net.prototxt:6\n"
            "  help     docs/layers.md lists the types; load a custom one with --plugin\n");
}

TEST_F(SolverFiles, TrainAndTestNetsMustAgreeOnSharedWeights) {
  write_job("max_iter: 1 test_iter: 1 test_interval: 1");
  write_lmdb("test_lmdb", 5, [](int i) { return banded_image(i, {1, 9, 9}); });
  EXPECT_EQ(error_from([] { train(kCpu); }).message,
            "parameter 0 has the shape [4, 144] in the train net and [4, 196] in the test net");
}

}  // namespace
}  // namespace mini
