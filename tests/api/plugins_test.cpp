// Custom layers, with and without planted bugs.
#include <gmock/gmock.h>
#include <mini.h>

#include "core/base/files.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Plugins);
using PluginsOnGpu = OnGpu;
using PluginFiles = InFolder;

void plant(const std::string& type) {
  load_test_plugins();
  write_job("max_iter: 3",
            cat("layer { name: 'custom' type: '", type, "' bottom: 'conv' top: 'conv' }"));
}

std::string train_with(const std::string& type, const Settings& settings) {
  plant(type);
  return error_text([&] { train(settings); });
}

TEST_P(Plugins, ALayerWithNoBugTrainsInBothModes) {
  EXPECT_EQ(train_with("Twice", settings()), "");
  const std::string release = take_snapshot("run_iter_3");
  EXPECT_EQ(train_with("Twice", settings(true)), "");
  EXPECT_TRUE(take_snapshot("run_iter_3") == release);
}

TEST_P(Plugins, AViewMissIsReportedInBothModes) {
  for (const bool debug : {false, true}) {
    EXPECT_EQ(train_with("ViewMiss", settings(debug)),
              "error[out-of-bounds]: a kernel used index 576 on axis 0 of its view of bottom(0)\n"
              "  layer    custom (ViewMiss), net.prototxt:6\n"
              "  blob     conv\n"
              "  because  conv has the shape [4, 4, 6, 6]\n"
              "  help     the access was dropped: correct the kernel's indexing, or declare the "
              "index with indices_below()\n");
  }
}

TEST_P(Plugins, ARawWriteJustPastTheEnd) {
  EXPECT_EQ(train_with("WritePastEnd", settings(true)),
            "error[buffer-overrun]: forward wrote element 576 of top(0), which has 576 elements\n"
            "  layer    custom (WritePastEnd), net.prototxt:6\n"
            "  blob     conv\n"
            "  help     correct the kernel's bounds; a View in place of the raw pointer checks "
            "each access\n");
}

TEST_P(Plugins, ARawWriteAtTheFarEndOfTheZoneBeforeAnInput) {
  plant("WriteBeforeStart");
  const Error error = error_from([] { train(settings(true)); });
  EXPECT_EQ(std::tuple(error.layer, error.message),
            std::tuple("custom", "forward wrote element -64 of bottom(0), which has 576 elements"));
}

TEST_P(Plugins, ARawWriteFarPastTheEnd) {
  EXPECT_THAT(train_with("WriteFarAway", settings(true)),
              testing::StartsWith("error[buffer-overrun]: forward wrote element 876 of top(0),"));
}

TEST_P(Plugins, AWildWriteEndsTheToolWithAnErrorAndNotASignal) {
  plant("WriteNowhere");
  const Outcome outcome = shell(cat("mini_train --solver solver.prototxt --mode debug --plugin ",
                                    plugin_path("planted"), flags()));
  EXPECT_EQ(outcome.status, 4);
  EXPECT_TRUE(outcome.error().starts_with("error[device-fault]")) << outcome.err;
  EXPECT_NE(outcome.error().find("  layer    custom (WriteNowhere), net.prototxt:6\n"),
            std::string::npos)
      << outcome.err;
}

TEST_P(Plugins, ASkippedOutput) {
  EXPECT_EQ(
      train_with("SkippedOutput", settings(true)),
      "error[unwritten-output]: the layer left part of top(0) unwritten\n"
      "  layer    custom (SkippedOutput), net.prototxt:6\n"
      "  blob     conv[3, 3, 5, 5]\n"
      "  help     write every element, zeros too: buffers are reused, and nothing clears them\n");
}

TEST_P(Plugins, AChangedInput) {
  EXPECT_THAT(train_with("ChangedInput", settings(true)),
              testing::ContainsRegex("^error.input-modified.: forward changed bottom.0..0, 0, 0, "
                                     "1. from [0-9.]+ to 7, and may only read it\n"));
}

TEST_P(Plugins, ANanInBackwardIsPinnedInBothModes) {
  for (const bool debug : {false, true}) {
    load_test_plugins();
    write_job(
        "max_iter: 3",
        "layer { name: 'fc' type: 'InnerProduct' bottom: 'conv' top: 'fc' inner_product_param { "
        "num_output: 3 } } "
        "layer { name: 'custom' type: 'NanInBackward' bottom: 'fc' top: 'fc' loss_weight: 1 }");
    const Error error = error_from([&] { train(settings(debug)); });
    EXPECT_EQ(std::tuple(error.message, error.layer, error.pass),
              std::tuple("the gradient of fc holds NaN", "custom", "backward"));
    EXPECT_EQ(error.index, (std::vector<int64_t>{0, 2}));
  }
}

TEST_P(Plugins, NothingCanReadADeadBuffer) {
  plant("StalePointer");
  const Error stale = error_from([] { train(settings(true)); });
  EXPECT_EQ(std::tuple(stale.code, stale.layer, stale.pass),
            std::tuple(Code::uninitialised_read, "custom", "backward"));
  plant("UndeclaredRead");
  const Error undeclared = error_from([] { train(settings()); });
  EXPECT_EQ(std::tuple(undeclared.layer, undeclared.message),
            std::tuple("custom", "the layer asks for bottom(0), which this step does not have"));
}

TEST_P(Plugins, AWorkspaceThatDoesNotFitIsFoundBeforeTraining) {
  plant("VastWorkspace");
  const Error error = error_from([] { train(settings()); });
  EXPECT_EQ(std::tuple(error.code, error.layer, error.iteration),
            std::tuple(Code::out_of_memory, "custom", std::nullopt));
  EXPECT_TRUE(error.message.starts_with("cannot allocate 1.0 TiB on ")) << error.message;
  EXPECT_TRUE(error.because.starts_with("the largest buffers are\n")) << error.because;
}

TEST_P(Plugins, TheCheckerPassesRightLayersAndFindsAWrongGradient) {
  load_test_plugins();
  const CheckOptions options{.on_gpu = on_gpu()};
  EXPECT_EQ(
      check_layer("type: 'FocalLoss' focal_loss_param { gamma: 1.5 }", {{4, 5}, {4}}, options), "");
  EXPECT_EQ(check_layer("type: 'Gather'", {{4, 3}, {9}}, options), "");
  EXPECT_THAT(check_layer("type: 'WrongGradient'", {{3}}, options),
              testing::HasSubstr("  help     backward is 1.05 times the slope here"));
}

TEST_P(Plugins, TheFocalLossWithNoFocusIsTheSoftmaxLoss) {
  load_test_plugins();
  const auto run = [](const char* layer) {
    return SeededNet(net_around(layer, {{6, 5}, {6}}), settings()).run();
  };
  const Arrays softmax = run("type: 'SoftmaxWithLoss'");
  for (const auto& [name, array] : run("type: 'FocalLoss' focal_loss_param { gamma: 0 }"))
    EXPECT_LT(relative_difference(array, softmax.at(name)), 1e-6);
}

TEST_P(Plugins, AHostOnlyLayerHasItsContractsChecked) {
  load_test_plugins();
  const Array table{{2, 1}, {10, 20}};
  EXPECT_EQ(forward("type: 'Gather'", {table, {{3}, {1, 0, 1}}}, settings()).at("y0").values,
            (std::vector<float>{20, 10, 20}));
  EXPECT_EQ(error_from([&] {
              forward("type: 'Gather'", {table, {{1}, {2}}}, settings());
            }).code,
            Code::index_out_of_range);
}

TEST_F(PluginsOnGpu, AHostPointerIsRefusedBeforeTheLaunch) {
  plant("HostPointer");
  const Error error = error_from([] { train({.device = DeviceChoice::gpu}); });
  EXPECT_EQ(std::tuple(error.code, error.layer), std::tuple(Code::wrong_device, "custom"));
  EXPECT_TRUE(error.message.ends_with("is given a pointer into host memory")) << error.message;
}

TEST_F(PluginsOnGpu, ALibrarysRefusalHasTheLayerTheSizesAndItsOwnWords) {
  plant("BadConvolution");
  const Error error = error_from([] { train({.device = DeviceChoice::gpu}); });
  EXPECT_EQ(std::tuple(error.code, error.layer), std::tuple(Code::config_invalid, "custom"));
  EXPECT_EQ(error.message,
            "the library has no algorithm for this tf32 convolution: batch 1, 1x2x2 to 1x3x3, "
            "kernel 1x1, stride 1x1, pad 0x0, dilation 1x1, 1 group");
  EXPECT_TRUE(error.because.starts_with("cuDNN says: ")) << error.because;
  RecordProperty("because", error.because);
}

TEST_F(PluginsOnGpu, ALayerThatIsWrongOnOneDeviceIsFound) {
  plant("WrongOnGpu");
  EXPECT_THAT(check_layer("type: 'WrongOnGpu'", {{3}}),
              testing::ContainsRegex(
                  "^error.devices-differ.: top.0..0. is .* on the GPU, and .* on the CPU\n"));
  const Outcome outcome =
      shell("mini_diff --solver solver.prototxt --a '--device cpu' --b '--device gpu' --plugin " +
            plugin_path("planted"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(outcome.out.starts_with(
      "The runs differ at train iteration 0, forward, layer custom, conv\n"))
      << outcome.out << outcome.err;
}

TEST_F(PluginsOnGpu, APluginForAnotherCardNamesBothArchitectures) {
  const Outcome outcome = shell("mini_check --device gpu --plugin " + plugin_path("turing_gather"));
  if (shell("nvidia-smi --query-gpu=compute_cap --format=csv,noheader").out.starts_with("7.5"))
    GTEST_SKIP() << "this card runs sm_75";
  EXPECT_EQ(outcome.status, 4);
  EXPECT_TRUE(
      outcome.error().starts_with("error[arch-mismatch]: the plugin was built for sm_75, and the "))
      << outcome.err;
}

TEST_F(PluginFiles, CustomLayersAndLossesExport) {
  plant("Twice");
  replace_in("net.prototxt", "SoftmaxWithLoss", "FocalLoss");
  train({.device = DeviceChoice::cpu});
  const Outcome outcome =
      shell(cat("mini_export --model net.prototxt --weights $(ls run_iter_*.caffemodel | tail -n "
                "1) --out net.onnx --plugin ",
                plugin_path("planted"), " --plugin ", plugin_path("focal_loss")));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, testing::HasSubstr("Output prob [5, 4]"));
  EXPECT_THAT(read_file("net.onnx", "model"), testing::HasSubstr("custom/Mul"));
}

class Linked : public Layer {
  void setup(Setup& s) override { s.top(0, s.bottom(0).shape()).aliases(s.bottom(0)); }
};
MINI_REGISTER_LAYER("Linked", Linked);

TEST_F(PluginFiles, ALinkedLayerIsCustomAndOneOfAnotherReleaseIsRefused) {
  register_layer(kAbi - 1, "Older", layer_types().at("Linked").make, std::nullopt, false);
  EXPECT_EQ(error_text([] { net_from(net_around("type: 'Older'", {{2}})); }),
            "error[version-mismatch]: the layer Older was built with the headers of another "
            "release of minitrain\n"
            "  layer    it (Older), net.prototxt:1\n"
            "  help     build it again against this one\n");
  EXPECT_FALSE(layer_types().at("Linked").built_in);
  EXPECT_TRUE(layer_types().at("ReLU").built_in);
}

TEST_F(PluginFiles, OwnOptionsParseAndTheirTyposDoNot) {
  load_test_plugins();
  EXPECT_EQ(
      error_text([] {
        net_from(net_around("type: 'FocalLoss'\n focal_loss_param { gama: 1 }", {{4, 5}, {4}}));
      }),
      "error[config-syntax]: focal_loss_param has no field gama\n"
      "  file     net.prototxt:2\n"
      "  help     did you mean gamma?\n");
}

TEST_F(PluginFiles, AFileThatIsNoPluginIsRefused) {
  write_solver("");
  EXPECT_EQ(error_from([] { load_plugin("solver.prototxt"); }).code, Code::file_corrupt);
  EXPECT_EQ(error_from([] { load_plugin("absent.so"); }).code, Code::file_missing);
}

}  // namespace
}  // namespace mini
