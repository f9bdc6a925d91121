// The losses for unbalanced classes, soft labels and regression, against their formulas.
#include <gmock/gmock.h>

#include <cmath>

#include "core/api/seeded_net.h"
#include "core/base/files.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

MINI_ON_EACH_DEVICE(Losses);

// The two rows have the softmax (1/4, 3/4) and (1/2, 1/2).
const Array kScores{{2, 2}, {0, std::log(3.0F), 1, 1}};
const float kCosts[2][2] = {{std::log(4.0F), std::log(4 / 3.0F)}, {std::log(2.0F), std::log(2.0F)}};

TEST_P(Losses, AreTheirFormulas) {
  const auto loss = [](const std::string& layer, const Array& x, const Array& targets) {
    return forward(layer, {x, targets}, settings()).at("y0").values[0];
  };
  const std::string entropy = "type: 'SoftmaxWithLoss' loss_param { class_weight: [0.1, 0.3] ";
  const Array labels{{2}, {0, 1}};
  EXPECT_NEAR(loss(entropy + '}', kScores, labels), (0.1 * kCosts[0][0] + 0.3 * kCosts[1][1]) / 0.4,
              1e-6);
  EXPECT_NEAR(loss(entropy + "label_smoothing: 0.2 ignore_label: 1 }", kScores, labels),
              (0.9 * 0.1 * kCosts[0][0] + 0.1 * 0.3 * kCosts[0][1]) / 0.1, 1e-6);
  EXPECT_NEAR(loss(entropy + "soft_labels: true }", kScores, {{2, 2}, {0.25, 0.75, 0, 0}}),
              0.25 * 0.1 * kCosts[0][0] + 0.75 * 0.3 * kCosts[0][1], 1e-6);
  EXPECT_NEAR(loss("type: 'DiceLoss'", kScores, labels), 1 - (1.5 / 2.75 + 2 / 3.25) / 2, 1e-6);

  const Array x{{2, 2}, {0.1, -2, 1, 1}};
  const Array zeros = Array::zeros({2, 2});
  EXPECT_NEAR(loss("type: 'L1Loss'", x, zeros), 4.1 / 2, 1e-6);
  EXPECT_NEAR(loss("type: 'SmoothL1Loss' smooth_l1_loss_param { sigma: 2 } loss_param { "
                   "normalization: FULL }",
                   x, zeros),
              (0.02 + 4 - 3 * 0.125) / 4, 1e-6);
}

// The pooling makes the scores channels-last. Every label is ignored.
TEST_P(Losses, RankingNamesTheFirstScoreThatIsNotFinite) {
  const std::string ranks[] = {
      "type: 'ArgMax' argmax_param { axis: 1 top_k: 2 }",
      "type: 'Accuracy' bottom: 'labels' accuracy_param { ignore_label: 99 }"};
  for (const std::string& rank : ranks) {
    for (const std::string scores : {"x", "pooled"}) {
      SeededNet net(cat("input: 'x' input_shape { dim: [2, 70, 2, 3] } "
                        "input: 'labels' input_shape { dim: [2, 2, 3] } "
                        "layer { name: 'pool' type: 'Pooling' bottom: 'x' top: 'pooled' "
                        "pooling_param { pool: AVE kernel_size: 1 } } "
                        "layer { name: 'it' top: 'y' bottom: '",
                        scores, "' ", rank, " }"),
                    settings());
      std::ranges::fill(net.inputs.at("labels").values, 99);
      for (const float value : {NAN, INFINITY, -INFINITY}) {
        std::vector<float>& x = net.inputs.at("x").values;
        x[(70 + 37) * 6 + 4] = x[(70 + 38) * 6 + 4] = x[(70 + 60) * 6] = value;
        const Error error = error_from([&] { net.run(); });
        EXPECT_EQ(error.code, Code::non_finite) << rank;
        EXPECT_THAT(error.message, HasSubstr(" holds " + exact(value)));
        EXPECT_EQ(error.index, (std::vector<int64_t>{1, 37, 1, 1})) << rank << " of " << scores;
      }
    }
  }
}

TEST_P(Losses, BalanceGivesEachClassOfTheDatasetTheSameWeightInAll) {
  write_job("max_iter: 3 random_seed: 1");
  write_lmdb("train_lmdb", 40, [](int i) {
    return Record{banded_image(i).values, i % 8 == 0 ? 1.0F : 0.0F};
  });
  const auto trained = [](const std::string& setting) {
    EXPECT_EQ(
        shell(cat("mini_train --solver solver.prototxt --set loss.loss_param.", setting, flags()))
            .status,
        0);
    return weights_in("run_iter_3.caffemodel");
  };
  EXPECT_EQ(trained("class_balance=1"), trained(cat("class_weight=", exact(20 / 35.0F), ",4,4,4")));
  EXPECT_NE(trained("class_balance=1"), trained("class_balance=0"));
}

TEST(LossOptions, AreRefusedWithTheWayOut) {
  const auto refusal = [](const std::string& layer, const Shape& labels) {
    const Error error = error_from([&] { net_from(net_around(layer, {{4, 3}, labels})); });
    return error.message + "; " + error.help;
  };
  EXPECT_EQ(refusal("type: 'SoftmaxWithLoss' loss_param { class_weight: [1, 2] }", {4}),
            "class_weight has 2 numbers, and the scores have 3 classes; give one for each class");
  EXPECT_THAT(
      refusal("type: 'SoftmaxWithLoss' loss_param { class_balance: 1 }", {4}),
      HasSubstr("which has no dataset to count; give a class_weight for each class instead"));
  EXPECT_THAT(refusal("type: 'DiceLoss'", {4, 3}),
              HasSubstr("or set loss_param { soft_labels: true } for probabilities"));
}

}  // namespace
}  // namespace mini
