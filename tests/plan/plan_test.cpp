#include <algorithm>

#include "core/engine/dependencies.h"
#include "core/plan/memory_report.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

// Convolutions with ReLUs under a loss, of which the first `frozen` do not learn.
std::string tower(int depth, int frozen, int batch = 64) {
  std::string text =
      cat("layer { name: 'in' type: 'DummyData' top: 'c0' top: 'label' dummy_data_param { shape { "
          "dim: [",
          batch, ", 16, 64, 64] } shape { dim: [", batch, ", 64, 64] } } }\n");
  for (int i = 1; i <= depth; ++i) {
    text += cat("layer { name: 'conv", i, "' type: 'Convolution' bottom: 'c", i - 1, "' top: 'c", i,
                "' ", i <= frozen ? "param { lr_mult: 0 } param { lr_mult: 0 }" : "",
                " convolution_param { num_output: 16 kernel_size: 1 } }\n", "layer { name: 'relu",
                i, "' type: 'ReLU' bottom: 'c", i, "' top: 'c", i, "' }\n");
  }
  return text + cat("layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'c", depth,
                    "' bottom: 'label' top: 'loss' }");
}

const PlanRequest kTraining{.backward = true, .update = UpdateRule{}};

std::vector<std::string> titles(const Plan& plan) {
  std::vector<std::string> all;
  for (const Step& step : plan.steps) all.push_back(plan.title(step));
  return all;
}

TEST(Plan, FusesValidatesConvertsAndGates) {
  EXPECT_EQ(
      titles(plan_from(net_from(tower(1, 0)), kTraining)),
      (std::vector<std::string>{
          "in forward", "conv1 forward (convert)", "conv1+relu1 forward", "loss forward (validate)",
          "loss forward", "loss forward (validate)", "loss forward (set_loss)",
          "loss backward fill", "loss backward", "conv1+relu1 backward", "conv1 backward totals",
          "conv1 backward weights", "set_rate", "end_pass", "check_update", "gate", "update"}));
}

TEST(Plan, DoesNotFuseAwayAValueThatIsAskedFor) {
  const Net net = net_from(tower(1, 0));
  const auto fuses = [&](const PlanRequest& request) {
    return std::ranges::count(titles(plan_from(net, request)), "conv1+relu1 forward") > 0;
  };
  EXPECT_TRUE(fuses({}));
  EXPECT_FALSE(fuses({.kept_values = {2}}));
  EXPECT_FALSE(fuses({.fuse = false}));
}

TEST(Plan, FrozenLayersKeepNoActivations) {
  const auto arena = [](int depth, int frozen) {
    return plan_from(net_from(tower(depth, frozen)), kTraining).arena_bytes;
  };
  constexpr int64_t kActivation = 16 << 20;
  EXPECT_LT(arena(60, 59), arena(10, 9) + kActivation);
  EXPECT_GE(arena(60, 0), arena(10, 0) + 49 * kActivation);
}

TEST(Plan, BuffersThatAreLiveTogetherNeverOverlap) {
  for (int seed = 0; seed < 20; ++seed) {
    PlanRequest request = kTraining;
    request.red_zone = seed % 2 * kAlignment;
    request.type = seed % 3 == 0 ? Type::bf16 : Type::f32;
    request.fuse = seed % 5 != 0;
    const Plan plan = plan_from(net_from(tower(3 + seed, seed / 3, 1 + 3 * seed)), request);
    for (const Buffer& a : plan.buffers) {
      if (!a.in_arena()) continue;
      ASSERT_EQ(a.offset % kAlignment, 0);
      ASSERT_LE(a.offset + a.format.bytes() + plan.red_zone, plan.arena_bytes);
      for (const Buffer& b : plan.buffers) {
        if (&a == &b || !b.in_arena() || a.last < b.first || b.last < a.first ||
            a.offset > b.offset)
          continue;
        ASSERT_LE(a.offset + a.format.bytes() + 2 * plan.red_zone, b.offset);
      }
    }
  }
}

TEST(Plan, WhatEndsUpAsAnIndexIsNeverBf16) {
  const Net net = net_from(
      "layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [2, 3] } } }"
      "layer { name: 'r' type: 'ReLU' bottom: 'x' top: 'ids' }"
      "layer { name: 'e' type: 'Embed' bottom: 'ids' top: 'e' embed_param { input_dim: 999 "
      "num_output: 2 } }"
      "layer { name: 'after' type: 'ReLU' bottom: 'e' top: 'y' }");
  std::set<std::string> narrow;
  for (const Buffer& buffer : plan_from(net, {.type = Type::bf16}).buffers) {
    if (buffer.format.type == Type::bf16) narrow.insert(buffer.content.name);
  }
  EXPECT_EQ(narrow, (std::set<std::string>{"e", "y"}));
}

TEST(Plan, OutOfMemoryListsTheLargestBuffersAndABatchThatFits) {
  const auto text_for = [](int batch) {
    const Net net = net_from(tower(2, 0, batch));
    const Plan plan = plan_from(net, kTraining);
    return error_text([&] { require_memory({{&net, &plan}}, 200 << 20, "the card"); });
  };
  EXPECT_EQ(
      text_for(1024),
      "error[out-of-memory]: the train net needs 1.3 GiB, and the card has 200.0 MiB free\n"
      "  because  the largest buffers are\n"
      "           256.0 MiB for c0 [1024, 16, 64, 64]\n"
      "           256.0 MiB for c0 [1024, 16, 64, 64]\n"
      "           256.0 MiB for c1 [1024, 16, 64, 64]\n"
      "           256.0 MiB for c2 [1024, 16, 64, 64]\n"
      "           256.0 MiB for the gradient of c2 [1024, 16, 4096]\n"
      "  help     set batch_size to 128 and multiply iter_size by 8, for the same batch of 1024\n");
  EXPECT_EQ(text_for(128), "");
}

TEST(Dependencies, TwoStepsConflictExactlyWhenAPairOfTheirRangesDoes) {
  const std::array<std::byte, 256> memory{};
  int conflicts = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<Footprint> steps(2);
    for (int k = 0; k < Random{}.fork(trial).below(0, 16); ++k) {
      const Random random = Random{}.fork(trial).fork(k);
      steps[random.below(0, 2)].ranges.push_back(
          {&memory[random.below(1, 200)], 1 + random.below(2, 40), random.below(3, 3) == 0});
    }
    bool conflict = false;
    for (const Footprint::Range& a : steps[0].ranges) {
      for (const Footprint::Range& b : steps[1].ranges) {
        conflict |=
            (a.written || b.written) && a.start < b.start + b.bytes && b.start < a.start + a.bytes;
      }
    }
    ASSERT_EQ(find_dependencies(steps)[1].size(), conflict ? 1 : 0) << "trial " << trial;
    conflicts += conflict ? 1 : 0;
  }
  EXPECT_GT(conflicts, 500);
  EXPECT_LT(conflicts, 1500);
}

TEST(Dependencies, OrderEveryConflictAndLeaveTheRestFree) {
  const std::array<std::byte, 64> memory{};
  std::vector<Footprint> steps(700);
  for (int i = 0; i < std::ssize(steps); ++i) {
    const Random random = Random{}.fork(i);
    steps[i] = {{{&memory[random.below(0, 60)], 1 + random.below(1, 3), random.below(2, 3) == 0}},
                i == 100};
  }
  const std::vector<std::vector<int>> after = find_dependencies(steps);
  std::vector<std::vector<bool>> follows(steps.size(), std::vector<bool>(steps.size()));
  int free_pairs = 0;
  for (int i = 0; i < std::ssize(steps); ++i) {
    for (const int j : after[i]) {
      follows[i][j] = true;
      for (int k = 0; k < j; ++k) follows[i][k] = follows[i][k] || follows[j][k];
    }
    for (int j = 0; j < i; ++j) {
      const Footprint::Range a = steps[i].ranges[0];
      const Footprint::Range b = steps[j].ranges[0];
      const bool conflict =
          (a.written || b.written) && a.start < b.start + b.bytes && b.start < a.start + a.bytes;
      ASSERT_TRUE(follows[i][j] || !(conflict || i == 100 || j == 100)) << i << " after " << j;
      free_pairs += follows[i][j] ? 0 : 1;
    }
  }
  EXPECT_GT(free_pairs, 10000);
}

}  // namespace
}  // namespace mini
