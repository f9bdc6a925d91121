// What the audit says of mistakes in custom layers, and that it says nothing of honest ones.
#include <gmock/gmock.h>

#include <regex>

#include "core/api/layer_check.h"
#include "core/base/log.h"
#include "core/net/layer.h"
#include "core/train/solver.h"
#include "tests/support/audited.h"
#include "tests/support/nets.h"

namespace mini {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::StartsWith;

MINI_ON_EACH_DEVICE(Audit);
using AuditOnGpu = OnGpu;

// The error and the warnings of a short run.
std::string said(const AuditedJob& job, const Settings& settings) {
  load_plugin(plugin_path("audited"));
  job.write();
  std::string text;
  const auto sink = redirect_log([&](std::string_view /*line*/, const Report* warning) {
    if (warning != nullptr) text += warning->text();
  });
  const std::string error = error_text([&] {
    Solver solver({.solver = "solver.prototxt", .settings = settings, .trains = false});
    for (int i = 0; i < 3; ++i) solver.step();
    solver.drain();
  });
  return text + error;
}

std::string said(const std::string& kind, const Settings& settings) {
  return said(AuditedJob{cat("kind: '", kind, '\'')}, settings);
}

// With N for each number that has a fraction, since the devices round differently.
std::string plain(const std::string& text) {
  return std::regex_replace(text, std::regex("-?[0-9]+\\.[0-9]+(e[-+][0-9]+)?"), "N");
}

TEST_P(Audit, NamesTheElementOfAStrayRead) {
  for (const bool debug : {false, true}) {
    EXPECT_EQ(plain(said("reads_past_end", settings(debug))),
              "error[out-of-bounds]: a kernel read element 24 of bottom(0), which has 24 elements\n"
              "  layer    it (Audited), net.prototxt:3\n"
              "  blob     x\n"
              "  because  top(0)[3, 5] is N if that memory holds 0, and NaN if it holds NaN\n"
              "  help     correct the kernel's bounds; a View in place of the raw pointer checks "
              "each access\n");
  }
  EXPECT_THAT(said("reads_before_start", settings()),
              StartsWith("error[out-of-bounds]: a kernel read element -1 of bottom(0),"));
}

TEST_P(Audit, KnowsCaffesHabitOfAddingToAGradient) {
  EXPECT_EQ(plain(said("adds_to_param_diff", settings())),
            "error[uninitialised-read]: a kernel read param_diff(0)[0] before anything wrote it\n"
            "  layer    it (Audited), net.prototxt:3\n"
            "  blob     it.0[0]\n"
            "  because  param_diff(0)[0] is N if that memory holds 0, and NaN if it holds NaN\n"
            "  help     backward adds to param_diff, as in Caffe; here it must overwrite\n");
  EXPECT_THAT(said("running_minimum", settings()),
              StartsWith("error[uninitialised-read]: a kernel read top(0)["));
}

TEST_P(Audit, WatchesTemporaries) {
  EXPECT_THAT(
      said("small_temporary", settings()),
      StartsWith(
          "error[buffer-overrun]: forward wrote element 4 of temporary 0, which has 4 elements\n"));
}

TEST_P(Audit, ExplainsAFaultThatOnlyALaterBatchHas) {
  const std::string text =
      said(AuditedJob{"kind: 'late_temporary_overrun' batch: 2"}, settings(true));
  EXPECT_THAT(text, StartsWith("error[buffer-overrun]: forward wrote element 5 of temporary 0,"));
  EXPECT_THAT(text, HasSubstr("train iteration 2\n"));
}

TEST_P(Audit, DebugModeSeesAWriteIntoTheWeightsThatOnlyALaterBatchMakes) {
  load_plugin(plugin_path("audited"));
  AuditedJob{"kind: 'late_far_write' batch: 1"}.write();
  Solver solver({.solver = "solver.prototxt", .settings = settings(true), .trains = false});
  const std::byte* weights =
      solver.device_state().lasting(solver.setup().keyed[0].keys[0], 6 * sizeof(float));
  setenv("AUDITED_PLACE", cat(reinterpret_cast<uintptr_t>(weights)).c_str(), 1);
  solver.step();
  const Error error = error_from([&] { solver.step(); });
  unsetenv("AUDITED_PLACE");
  EXPECT_EQ(std::tuple(error.code, error.layer, error.message, error.fatal),
            std::tuple(Code::buffer_overrun, "it",
                       "a kernel wrote into gain.0, far from the layer's own buffers", true));
}

TEST_P(Audit, TheFirstMissOfAViewIsReported) {
  EXPECT_THAT(
      said("two_misses", settings()),
      StartsWith(
          "error[out-of-bounds]: a kernel used index 700 on axis 0 of its view of bottom(0)\n"));
}

TEST_P(Audit, NamesBothWorkItemsOfARace) {
  EXPECT_EQ(plain(said("racing_sum", settings(true))),
            "error[data-race]: work item [0, 0] writes N to param_diff(0)[0], and work item [1, 0] "
            "reads it\n"
            "  layer    it (Audited), net.prototxt:3\n"
            "  blob     it.0[0]\n"
            "  because  both belong to one for_each()\n"
            "  help     work items run at once, in any order: give each element one owner, add up "
            "with r.reduce() or r.scatter_add(), or use two launches\n");
  EXPECT_THAT(said(AuditedJob{"kind: 'racing_sum'", "2, 200000"}, settings(true)),
              ContainsRegex("^error.data-race.: work item .0, [0-9]+. writes"));
}

TEST_P(Audit, ARareRaceIsNeverBlamedOnTheTrialThatItStrikes) {
  for (const bool debug : {false, true}) {
    int named = 0;
    for (int run = 1; run <= 40; ++run) {
      const std::string text =
          said(AuditedJob{cat("kind: 'strikes_once' batch: ", run)}, settings(debug));
      if (text.empty()) continue;  // nothing compares that run
      EXPECT_THAT(plain(text),
                  ContainsRegex("^error.data-race.: (top|bottom_diff).0..[0-9, ]+. is N in one "
                                "run, and N in another on the same inputs\n"))
          << run << ' ' << debug;
      ++named;
    }
    EXPECT_GE(named, 18);  // both passes of the reference, four repeats, three fills and the net
  }
}

TEST_P(Audit, ReleaseModeTellsASteadyRaceFromSharedState) {
  // The layer does not clear its sum, and a GPU run's copy on the CPU starts from NaN.
  EXPECT_THAT(plain(said("races_by_place", settings())),
              StartsWith(cat("error[data-race]: work item [0, 0] writes ", on_gpu() ? "NaN" : "N",
                             " to param_diff(0)[0], and work item [1, 0] reads it\n")));
}

TEST_P(Audit, ReleaseModeRefusesStateOnTheHost) {
  for (const bool debug : {false, true}) {
    EXPECT_THAT(plain(said("changes_every_third_call", settings(debug))),
                StartsWith("error[not-replayable]: top(0)[0, 0] is N in one call, and N in a later "
                           "one on the same inputs\n"));
  }
  EXPECT_THAT(plain(said("counts_calls", settings())),
              StartsWith("error[not-replayable]: top(0)[0, 0] is N in one call, and N in a later "
                         "one on the same inputs\n"));
  EXPECT_THAT(
      said("changes_constant", settings()),
      StartsWith(
          "error[not-replayable]: forward asks for another constant 0 than in its first call\n"));
  EXPECT_THAT(plain(said("keeps_pointer", settings())),
              StartsWith("error[not-replayable]: top(0)[0, 0] is N when the layer runs alone, and "
                         "NaN in its place in the net\n"));
}

TEST_P(Audit, FindsStateThatTwoLayersShare) {
  AuditedJob job{"kind: 'shares_state'"};
  EXPECT_EQ(said(job, settings(true)), "");
  job.after =
      "layer { name: 'second' type: 'Audited' bottom: 'y' top: 'y' audited_param { kind: "
      "'shares_state' } }";
  EXPECT_THAT(plain(said(job, settings())),
              StartsWith("error[not-replayable]: bottom_diff(0)[0, 0] is N when the layer runs "
                         "alone, and N in its place in the net\n"
                         "  layer    it (Audited), net.prototxt:3\n"));
}

TEST_P(Audit, WarnsOfAWrongGradientUnlessItIsDeclared) {
  for (const char* shape : {"4, 6", "300, 300"}) {
    const std::string text = said(AuditedJob{"kind: 'reversed_sign'", shape}, settings(true));
    EXPECT_THAT(plain(text), ContainsRegex("^warning.wrong-gradient.: bottom_diff.0..[0-9, ]+. is "
                                           "N, and finite differences give N\n"));
    EXPECT_THAT(text, HasSubstr("  help     the sign is reversed\n"));
  }
  EXPECT_THAT(said("straight_through", settings(true)),
              HasSubstr("  help     forward does not change with this input\n"));
  EXPECT_EQ(said(AuditedJob{"kind: 'straight_through' declared: true"}, settings(true)), "");
  EXPECT_EQ(said("reversed_sign", settings()), "");
}

TEST_P(Audit, WarnsOfMixedSamplesUnlessTheyAreDeclared) {
  EXPECT_THAT(plain(said("mixes", settings(true))),
              StartsWith("warning[samples-mixed]: top(0)[1, 0] is N on the batch, and N once "
                         "sample 0 is changed\n"));
  EXPECT_EQ(said(AuditedJob{"kind: 'mixes' declared: true"}, settings(true)), "");
}

TEST_P(Audit, HonestLayersThatAreHardToJudgeRaiseNothing) {
  for (const char* kind :
       {"kinks", "ties", "dropout", "atomics", "absorbs", "whole_batch_loss", "cpu_only"}) {
    for (const double deviation : {1e-20, 1e-4, 1.0, 1e6}) {
      for (const char* shape : {"4, 6", "20, 5000"}) {
        for (const char* before :
             {"", "layer { name: 'relu' type: 'ReLU' bottom: 'x' top: 'x' }"}) {
          AuditedJob job{cat("kind: '", kind, '\''), shape, deviation, before};
          if (kind == std::string("whole_batch_loss"))
            job.after =
                "layer { name: 'flat' type: 'Reshape' bottom: 'y' top: 'y' reshape_param { shape { "
                "dim: 1 } } }";
          EXPECT_EQ(said(job, settings(true)), "")
              << kind << ' ' << deviation << ' ' << shape << before;
        }
      }
    }
  }
}

TEST_P(Audit, ThePortedExamplesPass) {
  load_plugin(plugin_path("ported"));
  for (const char* layer : {"type: 'ChannelGain'", "type: 'PortedLeak'"})
    EXPECT_EQ(check_layer(layer, {{3, 4, 5, 7}}, {.on_gpu = on_gpu()}), "");
}

TEST_P(Audit, MiniCheckRunsIt) {
  AuditedJob{"kind: 'reversed_sign'"}.write();
  for (const char* what : {"--solver solver.prototxt", "--model net.prototxt --phase TRAIN"}) {
    const Outcome outcome =
        shell(cat("mini_check ", what, " --plugin ", plugin_path("audited"), flags()));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr("warning[wrong-gradient]"));
  }
}

TEST_P(Audit, ALayerForTheGpuAloneIsRefusedOnTheCpu) {
  EXPECT_EQ(said("gpu_only", settings(true)),
            on_gpu() ? ""
                     : "error[no-device]: the layer runs only on a GPU, and this run uses the CPU\n"
                       "  layer    it (Audited), net.prototxt:3\n"
                       "  help     pass --device gpu\n");
}

TEST_F(AuditOnGpu, ReleaseModeRefusesWhatAGraphWouldLose) {
  const Settings release{.device = DeviceChoice::gpu};
  EXPECT_EQ(
      said("default_stream", release),
      "error[not-replayable]: forward writes top(0) on another stream than r.stream(), and a "
      "replay would lose that work\n"
      "  layer    it (Audited), net.prototxt:3\n"
      "  blob     y\n"
      "  help     give r.stream() to every launch, memset and copy; Caffe's kernels use the "
      "default stream:\n"
      "           kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(r.stream())>>>(...)\n");
  EXPECT_THAT(said("waits", release),
              StartsWith("error[not-replayable]: the layer waits for the GPU"));
  EXPECT_EQ(said("only_launches", {.device = DeviceChoice::gpu, .debug = true}), "");
}

TEST_F(AuditOnGpu, NoHostPointerReachesAKernel) {
  const Settings release{.device = DeviceChoice::gpu};
  EXPECT_THAT(said("host_pointer", release),
              ContainsRegex("^error.wrong-device.(.|\n)*it is in argument 2 of .*scale_kernel"));
  EXPECT_THAT(said("nested_host_view", release),
              StartsWith("error[wrong-device]: a kernel on GPU"));
}

TEST_F(AuditOnGpu, AWildReadByTheHostIsNamed) {
  AuditedJob{"kind: 'host_read'"}.write();
  const Outcome outcome =
      shell("mini_train --solver solver.prototxt --device gpu --plugin " + plugin_path("audited"));
  EXPECT_EQ(outcome.status, 4);
  EXPECT_THAT(
      outcome.error(),
      StartsWith("error[wrong-device]: host code used element 3 of bottom(0), which is on GPU"));
}

}  // namespace
}  // namespace mini
