// The report of a run, the page for several, and mini_check's two experiments.
#include <gmock/gmock.h>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/monitor/run_facts.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;
using testing::Not;

using Reports = InFolder;
MINI_ON_EACH_DEVICE(Experiments);

const std::string kTrain = "mini_train --solver solver.prototxt --device cpu --seed 1";
const std::string kShort = "max_iter: 2 display: 1 test_iter: 2 test_interval: 2 ";

TEST_F(Reports, HaveEveryPartAndKeepNamesAsText) {
  write_job(kShort);
  write_file("classes.txt", "<b>one</b>\na&b\n</script>\nfour\n");
  replace_in("net.prototxt", "name: 'relu'", "name: '</script><i>'");
  ASSERT_EQ(shell(kTrain).status, 0);
  const std::string page = read_file("run_report.html", "report");
  for (const char* part :
       {"Finished at iteration 2", "warning[test-coverage]", "Learning rate",
        "spread across samples", "record000<br>", "taken for ",
        "The confusion matrix of 10 test records at iteration 2", "data:image/png;base64,iVBOR",
        "&lt;b&gt;one&lt;/b&gt;", "a&amp;b", "&lt;/script&gt;&lt;i&gt;", "--seed 1"})
    EXPECT_THAT(page, HasSubstr(part));
  EXPECT_THAT(page, Not(HasSubstr("<i>")));
  EXPECT_EQ(page.find("</script>"), page.rfind("</script>"));
  EXPECT_TRUE(RunFacts::read("run").settings.contains("layer </script><i>"));
}

TEST_F(Reports, ShowTheErrorThatEndedARunAndLeaveAUsersFileWhole) {
  write_job("max_iter: 20 display: 1");
  replace_in("net.prototxt", "num_output: 4 weight_filler", "num_output: 3 weight_filler");
  write_file("run_report.html", "mine");
  ASSERT_EQ(shell(kTrain).status, 3);
  EXPECT_THAT(read_file("run_report.html", "report"),
              HasSubstr("<pre class='error'>error[label-out-of-range]"));
  EXPECT_EQ(read_file("run_earlier_1/run_report.html", "report"), "mine");
}

TEST_F(Reports, OfSeveralRunsShowWhatDiffers) {
  write_job(kShort + "snapshot_prefix: 'a' base_lr: 0.5");
  ASSERT_EQ(shell(kTrain).status, 0);
  write_solver(kShort + "snapshot_prefix: 'b' base_lr: 0.25");
  ASSERT_EQ(shell(kTrain).status, 0);
  ASSERT_EQ(shell("mini_diff --runs a,b --out both.html").status, 0);
  const std::string page = read_file("both.html", "page");
  EXPECT_THAT(page, HasSubstr("<tr><td>base_lr</td><td>0.5</td><td>0.25</td></tr>"));
  EXPECT_THAT(page, testing::AllOf(HasSubstr(">1: train<"), HasSubstr(">2: test accuracy<"),
                                   Not(HasSubstr("momentum"))));
  EXPECT_EQ(shell("mini_diff --runs a,b --out a_report.html").status, 2);
  write_file("a_report.html", "<html>");
  EXPECT_THAT(shell("mini_diff --runs a,b --out both.html").error(),
              testing::StartsWith("error[file-corrupt]"));
}

TEST_P(Experiments, OverfittingTellsWhereTheSignalStops) {
  write_job("max_iter: 10");
  const std::string command = "mini_check --solver solver.prototxt --overfit" + flags();
  const Outcome fine = shell(command);
  EXPECT_EQ(fine.status, 0);
  EXPECT_THAT(fine.out, testing::StartsWith("The net can learn one batch"));
  replace_in("net.prototxt", "kernel_size: 3", "kernel_size: 3 bias_filler { value: -10 }");
  const Outcome dead = shell(command);
  EXPECT_EQ(dead.status, 1);
  EXPECT_THAT(dead.out, HasSubstr("The signal stops on its way forward, at layer relu"));
  EXPECT_NE(shell("ls run*").status, 0);
}

TEST_P(Experiments, DivergenceIsAnOutcomeAndNoError) {
  write_job("max_iter: 10 base_lr: 1000");
  replace_in("net.prototxt", "type: 'ReLU'", "type: 'Power'");
  const Outcome outcome = shell("mini_check --solver solver.prototxt --overfit" + flags());
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("to a value that is not finite"));
}

TEST_P(Experiments, TheSuggestedRateTrainsTheNet) {
  write_job("max_iter: 10 base_lr: 0.001");
  const Outcome outcome = shell("mini_check --solver solver.prototxt --find-rate" + flags());
  ASSERT_EQ(outcome.status, 0) << outcome.out;
  EXPECT_EQ(shell("ls run*").out, "run_rate.html\n");
  const float rate = std::stof(outcome.out.substr(outcome.out.find("base_lr: ") + 9));
  write_solver(cat("max_iter: 200 test_whole_set: true test_interval: 200 base_lr: ", rate));
  EXPECT_THAT(shell("mini_train --solver solver.prototxt" + flags()).err,
              HasSubstr("accuracy = 1\n"));
}

}  // namespace
}  // namespace mini
