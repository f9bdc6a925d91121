// Only finite values commit.
#include <gmock/gmock.h>

#include <cmath>

#include "core/api/embedding.h"
#include "core/base/files.h"
#include "core/train/run_training.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

MINI_ON_EACH_DEVICE(Commits);

// The loss is x times one weight that starts at `weight`, so its gradient is x.
void write_one_weight(const std::string& x, const std::string& weight, const std::string& lines) {
  write_file("net.prototxt", cat("layer { name: 'in' type: 'DummyData' top: 'x' dummy_data_param { "
                                 "shape { dim: [1, 1] } data_filler { value: ",
                                 x,
                                 " } } }\n"
                                 "layer { name: 'w' type: 'InnerProduct' bottom: 'x' top: 'y' "
                                 "loss_weight: 1 inner_product_param { num_output: 1 "
                                 "bias_term: false weight_filler { value: ",
                                 weight, " } } }"));
  write_solver("max_iter: 50 " + lines);
}

bool is_all_finite(const std::string& state) {
  const auto finite = [](const Array& array) {
    return std::ranges::all_of(array.values, is_finite);
  };
  const StateFile file = StateFile::read(state);
  return finite(weights_in(file.weights)) &&
         std::ranges::all_of(file.histories,
                             [&](const StoredBlob& blob) { return finite(blob.array); });
}

TEST_P(Commits, AnUpdateThatWouldOverflowIsNotMade) {
  struct Case {
    const char *x, *weight, *lines, *message;
    int64_t iteration;
  };
  const Case cases[] = {
      {"1e-30", "1", "base_lr: 1 momentum: 0 weight_decay: 1000001",
       "the update would make w.0 -inf", 6},
      {"-1", "3e38", "base_lr: 1e37 momentum: 0", "the update would make w.0 inf", 4},
      {"1e19", "0", "type: 'AdaGrad' momentum: 0", "the update would make w.0.history inf", 3},
      {"1e21", "0", "type: 'Adam'", "the update would make w.0.history inf", 0},
      {"0", "1", "type: 'RMSProp' momentum: 0 delta: 0", "the update would make w.0 NaN", 0},
      {"0", "1", "base_lr: 1 lr_policy: 'exp' gamma: 1e10", "the learning rate is inf", 4}};
  for (const bool debug : {false, true}) {
    for (const Case& c : cases) {
      write_one_weight(c.x, c.weight, c.lines);
      const Error error = error_from([&] { train(settings(debug)); });
      EXPECT_EQ(std::tuple(error.code, error.message, error.iteration, error.pass),
                std::tuple(Code::non_finite, c.message, c.iteration, "update"))
          << c.lines;
      if (c.iteration > 0) {
        EXPECT_TRUE(is_all_finite(cat("run_iter_", c.iteration, ".solverstate"))) << c.lines;
      }
    }
  }
}

TEST_P(Commits, TheWholeMessageNamesTheLayerAndTheCause) {
  write_one_weight("0", "1", "type: 'AdaGrad' momentum: 0 delta: 0");
  EXPECT_EQ(error_text([] { train(settings()); }),
            "error[non-finite]: the update would make w.0 NaN\n"
            "  layer    w (InnerProduct), net.prototxt:2\n"
            "  blob     w.0[0, 0], train iteration 0, update\n"
            "  help     with delta: 0, a gradient of zero is divided by zero: remove delta\n"
            "  state    nothing had been trained yet\n");
}

// After a calm update the trial takes a quicker way, which must still see every element.
TEST_P(Commits, OneInfiniteGradientIsFoundWhereverItLies) {
  constexpr int64_t kWeights = 2 * 1024 + 43;
  write_file(
      "net.prototxt",
      cat("input: 'x' input_shape { dim: [1, ", kWeights, "] } ",
          "layer { name: 'w' type: 'InnerProduct' bottom: 'x' top: 'y' loss_weight: 1e30 "
          "inner_product_param { num_output: 1 bias_term: false weight_filler { value: 0 } } }"));
  write_solver("max_iter: 50");
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    Trainer trainer("solver.prototxt", {}, {.device = GetParam(), .precision = precision});
    for (int64_t k = kWeights - 1; k >= 0; k -= k > 2040 ? 3 : 101) {
      Array x = Array::zeros({1, kWeights});
      trainer.step({{{"x", x}}});
      x.values[k] = 1e30F;
      const Error error = error_from([&] { trainer.step({{{"x", x}}}); });
      EXPECT_EQ(std::tuple(error.code, error.index),
                std::tuple(Code::non_finite, std::vector<int64_t>{0, k}));
    }
  }
}

TEST_P(Commits, LargeValuesThatStayFiniteAreTrainedOn) {
  write_one_weight("1e30", "1e5", "base_lr: 1 momentum: 0 clip_gradients: 2");
  train(settings());
  EXPECT_FLOAT_EQ(weights_in("run_iter_50.caffemodel").values[0], 1e5 - 100);
  write_one_weight("1", "1e30", "base_lr: 1e28 momentum: 0");
  train(settings());
  EXPECT_NEAR(weights_in("run_iter_50.caffemodel").values[0], 5e29, 1e25);
}

// Whatever the sizes, a run either ends well or stops with all that it has finite.
TEST_P(Commits, NoRuleEverSavesWhatIsNotFinite) {
  const char* types[] = {"SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam", "AdamW"};
  int stopped = 0;
  for (int i = 0; i < 42; ++i) {
    const Random draws = Random{3}.fork(i);
    const auto power = [&](int draw, int low, int high) {
      return cat("1e", low + draws.below(draw, high - low));
    };
    const std::string type = types[i % 7];
    const std::string lines =
        cat("type: '", type, "' momentum: ", type == "AdaGrad" || type == "RMSProp" ? 0 : 0.9,
            " base_lr: ", power(0, -3, 8), " weight_decay: ", power(1, -3, 5),
            " delta: ", power(2, -30, 0));
    write_one_weight(power(3, -5, 20), power(4, -5, 12), lines);
    stopped += error_text([] { train(settings()); }).starts_with("error[non-finite]") ? 1 : 0;
    for (const int64_t iteration : Snapshots("run").iterations())
      EXPECT_TRUE(is_all_finite(cat("run_iter_", iteration, ".solverstate"))) << lines;
    shell("rm -rf run_*");
  }
  EXPECT_THAT(stopped, testing::AllOf(testing::Gt(5), testing::Lt(37)));
}

TEST_P(Commits, StatisticsThatWouldOverflowAreNotStored) {
  write_lmdb("train_lmdb", 16, [](int i) {
    return Record{{{2, 1, 1}, {static_cast<float>(i), i == 9 ? 3e25F : 1}}, 0, true};
  });
  write_file("net.prototxt",
             "layer { name: 'in' type: 'Data' top: 'x' data_param { source: 'train_lmdb' "
             "batch_size: 4 } }\n"
             "layer { name: 'norm' type: 'BatchNorm' bottom: 'x' top: 'n' }\n"
             "layer { name: 'w' type: 'InnerProduct' bottom: 'n' top: 'y' loss_weight: 1 "
             "inner_product_param { num_output: 1 } }");
  write_solver("max_iter: 4");
  for (const bool debug : {false, true}) {
    const Error error = error_from([&] { train(settings(debug)); });
    EXPECT_EQ(std::tuple(error.code, error.layer, error.iteration),
              std::tuple(Code::non_finite, "norm", 2));
    EXPECT_THAT(error.help, HasSubstr("fill value"));
    EXPECT_TRUE(is_all_finite("run_iter_2.solverstate"));
  }
}

}  // namespace
}  // namespace mini
