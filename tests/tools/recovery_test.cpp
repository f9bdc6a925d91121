// A kernel that kills the process or the CUDA context does not cost the run.
#include <gmock/gmock.h>

#include "core/net/layer.h"
#include "tests/support/audited.h"
#include "tests/support/nets.h"

namespace mini {
namespace {

using testing::HasSubstr;

MINI_ON_EACH_DEVICE(Recovery);

TEST_P(Recovery, AfterAWildWriteTheWeightsAreThoseOfACleanRun) {
  const auto run = [](int wild_batch, int interval) {
    AuditedJob{.options = cat("kind: 'late_wild_write' batch: ", wild_batch),
               .solver = cat("max_iter: 700 base_lr: 0.0001 momentum: 0.9 snapshot: ", interval)}
        .write();
    return shell(
        cat("mini_train --solver solver.prototxt --plugin ", plugin_path("audited"), flags()));
  };
  load_plugin(plugin_path("audited"));
  ASSERT_EQ(run(-1, 640).status, 0);
  const Array clean = weights_in("run_iter_640.caffemodel");
  for (const int interval : {500, 0}) {
    ASSERT_EQ(shell("rm -r run_*").status, 0);
    const Outcome outcome = run(640, interval);
    EXPECT_EQ(outcome.status, 4);
    EXPECT_THAT(outcome.err, HasSubstr(interval > 0 ? "again from run_iter_500.solverstate"
                                                    : "again from the start"));
    const std::string error = outcome.error();
    EXPECT_THAT(error, testing::StartsWith("error[device-fault]"));
    EXPECT_THAT(
        error,
        HasSubstr("  layer    it (Audited), net.prototxt:3\n  when     train iteration 640\n"));
    EXPECT_THAT(
        error, testing::EndsWith(
                   "  state    the weights were computed again; saved run_iter_640.solverstate\n"));
    EXPECT_EQ(weights_in("run_iter_640.caffemodel"), clean);
    if (on_gpu() && shell("command -v compute-sanitizer").status == 0) {
      EXPECT_THAT(error,
                  testing::ContainsRegex("Invalid __global__ write(.|\n)*audited.cpp:[0-9]+"));
    }
    RecordProperty("error", error);
  }
}

using SanitizerOnGpu = OnGpu;

TEST_F(SanitizerOnGpu, SeesAWildWriteInsideTheArenaOfAnOrdinaryRun) {
  if (shell("command -v compute-sanitizer").status != 0) GTEST_SKIP() << "it is not installed";
  for (const int batch : {-1, 2}) {
    AuditedJob{cat("kind: 'late_overrun' batch: ", batch)}.write();
    const Outcome outcome =
        shell("compute-sanitizer mini_train --solver solver.prototxt --device gpu --plugin " +
              plugin_path("audited"));
    EXPECT_THAT(outcome.out, HasSubstr(batch < 0 ? "ERROR SUMMARY: 0 errors"
                                                 : "Invalid __global__ write of size 4"));
  }
}

}  // namespace
}  // namespace mini
