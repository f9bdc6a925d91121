// A resume is exact, or says what differs.
#include <gmock/gmock.h>

#include <filesystem>

#include "core/base/files.h"
#include "core/train/run_training.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;
using testing::Not;

MINI_ON_EACH_DEVICE(ExactResumes);
using Resumes = InFolder;

const std::string kResume = "mini_train --solver solver.prototxt --device cpu --snapshot auto";
const Settings kCpu{.device = DeviceChoice::cpu, .deterministic = true};

TEST_P(ExactResumes, HistoriesAndCarriedStateFollowTheirLayersNames) {
  const std::string data =
      "layer { name: 'in' type: 'DummyData' top: 'x' top: 'cont' dummy_data_param { shape { dim: "
      "[2, 1, 3] } shape { dim: [2, 1] } "
      "data_filler { type: 'gaussian' } data_filler { value: 1 } } }\n";
  const auto branch = [](const char* name, double weight) {
    return cat("layer { name: '", name, "' type: 'LSTM' bottom: 'x' bottom: 'cont' top: '", name,
               "' loss_weight: ", weight,
               " recurrent_param { num_output: 2 weight_filler { type: 'xavier' } } }\n");
  };
  write_file("net.prototxt", data + branch("a", 1) + branch("b", -0.01));
  write_solver("type: 'Adam' max_iter: 6 snapshot: 3");
  train(settings());
  const Array unbroken = weights_in("run_iter_6.caffemodel");
  write_file("net.prototxt", data + branch("b", -0.01) + branch("a", 1));
  train(settings(), "run_iter_3.solverstate");
  write_file("net.prototxt", data + branch("a", 1) + branch("b", -0.01));
  EXPECT_EQ(weights_in("run_iter_6.caffemodel"), unbroken);
}

TEST_P(ExactResumes, TheScheduleIsTheSolverFilesAndNotTheStates) {
  write_job("max_iter: 10 lr_policy: 'multistep' stepvalue: [2, 4, 6] gamma: 0.5 base_lr: 0.08");
  train(settings());
  const std::pair<const char*, float> cases[] = {
      {"stepvalue: 20", 0.08}, {"stepvalue: [1, 2, 3, 4]", 0.005}, {"stepvalue: [9, 10]", 0.02}};
  for (const auto& [steps, rate] : cases) {
    write_solver(cat("max_iter: 11 lr_policy: 'multistep' gamma: 0.5 base_lr: 0.08 ", steps));
    Solver solver({.solver = "solver.prototxt", .snapshot = "auto", .settings = settings()});
    solver.step();
    solver.drain();
    EXPECT_FLOAT_EQ(solver.clock().last_rate, rate) << steps;
  }
}

TEST_F(Resumes, SayWhatHasChangedAndOtherwiseNothing) {
  write_job("max_iter: 2");
  train(kCpu);
  write_solver("max_iter: 4 display: 1");
  EXPECT_THAT(shell(kResume).err, Not(HasSubstr("exactly")));
  write_solver("max_iter: 6 base_lr: 0.01 iter_size: 2");
  replace_in("net.prototxt", "batch_size: 4", "batch_size: 8");
  EXPECT_THAT(
      shell(kResume).err,
      HasSubstr(
          "] The run does not go on exactly as it would have: base_lr was 0.05 and is 0.01, "
          "iter_size times the ranks "
          "was 1 and is 2, layer train has changed, the batch_size of train was 4 and is 8\n"));
}

TEST_F(Resumes, WithNothingLeftToTrainSaySoAndMoveNothing) {
  write_job("max_iter: 6 snapshot: 3");
  train(kCpu);
  write_solver("max_iter: 2");
  const Outcome outcome = shell(kResume + " --snapshot run_iter_3.solverstate");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(
      outcome.err,
      testing::EndsWith(
          "]: There is nothing left to train: the state is at iteration 3, and max_iter is 2. "
          "Raise max_iter, or fine-tune with --weights\n"));
  EXPECT_TRUE(std::filesystem::exists("run_iter_6.solverstate"));
}

}  // namespace
}  // namespace mini
