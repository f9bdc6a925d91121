// What the process may use of its machine, and what it makes of other processes.
#include <gmock/gmock.h>

#include <csignal>
#include <thread>

#include "core/base/allowance.h"
#include "core/base/files.h"
#include "core/device/machine.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/process.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

using Allowance = InFolder;

TEST_F(Allowance, MemoryIsTheLeastThatAnyGroupAboveStillHas) {
  EXPECT_EQ(memory_allowance("."), std::nullopt);
  write_file("proc/self/cgroup", "0::/slurm/job/step\n");
  write_file("sys/fs/cgroup/slurm/job/step/memory.max", "max\n");
  write_file("sys/fs/cgroup/slurm/job/memory.max", "9000\n");
  write_file("sys/fs/cgroup/slurm/memory.max", "10000\n");
  EXPECT_EQ(memory_allowance("."), 9000);
  write_file("sys/fs/cgroup/slurm/memory.current", "7000\n");
  write_file("sys/fs/cgroup/slurm/memory.stat",
             "anon 4000\ninactive_file 2000\nactive_file 1000\n");
  EXPECT_EQ(memory_allowance("."), 6000);

  write_file("proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/a\n");
  write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "500\n");
  write_file("sys/fs/cgroup/memory/memory.usage_in_bytes", "100\n");
  EXPECT_EQ(memory_allowance("."), 400);
}

TEST_F(Allowance, AQuotaOfCpuTimeCountsAsCores) {
  write_file("proc/self/cgroup", "0::/pod/a\n");
  write_file("sys/fs/cgroup/pod/a/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota("."), std::nullopt);
  write_file("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu_quota("."), 3);

  write_file("proc/self/cgroup", "2:cpu,cpuacct:/\n");
  write_file("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "1000\n");
  write_file("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpu_quota("."), std::nullopt);
  write_file("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "2000\n");
  EXPECT_EQ(cpu_quota("."), 2);
}

TEST_F(Allowance, ReadersFollowOmpNumThreadsAndNotItsBinding) {
  if (given_cores().size() < 2) GTEST_SKIP() << "it needs two cores";
  write_job("max_iter: 100000000 display: 1", "", "crop_size: 6 random_resized_crop { }");
  const auto masks = [](const std::string& variables) {
    Process run("env " + variables +
                " sh -c 'echo $$ >pid; exec mini_train --solver solver.prototxt --device cpu'");
    EXPECT_TRUE(run.await("Iteration 20, lr"));
    return split(shell("grep -h Cpus_allowed_list /proc/$(cat pid)/task/*/status").out, '\n');
  };
  const std::vector<std::string> one = masks("OMP_NUM_THREADS=1");
  EXPECT_EQ(masks("OMP_NUM_THREADS=2").size(),
            one.size() + 1);  // the net is too small for a second that computes
  EXPECT_THAT(masks("OMP_NUM_THREADS=1 OMP_PROC_BIND=true"), testing::Contains(one[0]));
}

TEST(Cards, AFailingOrTakenOneIsNotBlamedOnAKernel) {
  EXPECT_THAT(advice_for_card(46), HasSubstr("exclusive mode"));
  EXPECT_THAT(advice_for_card(214), HasSubstr("memory is failing"));
  EXPECT_EQ(advice_for_card(700), "");
}

}  // namespace
}  // namespace mini
