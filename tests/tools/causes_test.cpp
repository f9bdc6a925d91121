// An error names the cause, and not its first symptom.
#include <gmock/gmock.h>

#include <filesystem>

#include "core/base/files.h"
#include "core/train/training_setup.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

using Causes = InFolder;

const Settings kCpu{.device = DeviceChoice::cpu};
const std::string kRows =
    "layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [2, 3, 4, 4] } } }\n";

std::string all_of(const Error& error) {
  std::string text = error.text();
  for (const Report& report : error.further) text += report.text();
  return text;
}

Error error_of(const std::string& prototxt) {
  return error_from([&] { net_from(prototxt, Phase::test); });
}

TEST_F(Causes, AnUnknownTypeIsNamedAndNotItsOptions) {
  const std::string forks =
      kRows +
      "layer { name: 'a' type: 'ROIAlign' bottom: 'x' top: 'a' roi_align_param { pooled { h: 7 } "
      "mode: FAST } }\n"
      "layer { name: 'b' type: 'ROIAlign' bottom: 'x' top: 'b' pooling_param { sampling: 2 } }\n";
  const std::string unknown =
      "error[unknown-layer]: there is no layer type \"ROIAlign\"\n"
      "  layer    a (ROIAlign), net.prototxt:2\n"
      "  because  the same holds for layer b\n"
      "  help     docs/layers.md lists the types; load a custom one with --plugin\n";
  EXPECT_EQ(all_of(error_of(forks)), unknown);
  EXPECT_EQ(all_of(error_of(forks +
                            "layer { name: 'c' type: 'ReLU' bottom: 'x' top: 'c' relu_parm { } }")),
            unknown +
                "error[config-syntax]: LayerParameter has no field relu_parm\n"
                "  file     net.prototxt:4\n"
                "  help     did you mean relu_param?\n");
  EXPECT_EQ(error_of(forks + "forse_backward: true").further.at(0).help,
            "did you mean force_backward?");
  EXPECT_NO_THROW(net_from(
      kRows + "layer { type: 'Odd' include { phase: TRAIN } odd_param { n: 1 } }", Phase::test));
}

TEST_F(Causes, OtherFrameworksNamesPointToOursAndAFarNameToNone) {
  const std::pair<const char*, const char*> cases[] = {
      {"Linear", "use InnerProduct"},
      {"nn.Conv2d", "use Convolution"},
      {"MSELoss", "use EuclideanLoss"},
      {"UpSampling2D", "use Resize"},
      {"leaky_relu", "use ReLU with a negative_slope"},
      {"RMSNorm", "use LayerNorm with rms: true"},
      {"SELU", "minitrain has none like it: write it as a custom layer (docs/custom-layers.md)"},
      {"Poolnig", "did you mean Pooling?"},
      {"ROIPooling", "docs/layers.md lists the types; load a custom one with --plugin"},
      {"Region", "docs/layers.md lists the types; load a custom one with --plugin"}};
  for (const auto& [type, help] : cases)
    EXPECT_EQ(error_of(cat(kRows, "layer { type: '", type, "' bottom: 'x' top: 'y' }")).help, help)
        << type;
}

TEST_F(Causes, ABlobThatIsMadeElsewhereSaysWhere) {
  const std::string reader = "layer { name: 'r' type: 'ReLU' bottom: 'y' top: 'z' }\n";
  const auto maker = [](const char* rule) {
    return cat("layer { name: 'm' type: 'TanH' bottom: 'x' top: 'y' ", rule, " }\n");
  };
  EXPECT_EQ(
      error_of(kRows + maker("include { stage: 'val' }") + reader).text(),
      "error[unknown-blob]: there is no blob \"y\"\n"
      "  layer    r (ReLU), net.prototxt:3\n"
      "  blob     y\n"
      "  because  the rules of the layers that make it leave them out: m (net.prototxt:2)\n"
      "  help     name a stage with --stage, or in the solver's train_state or test_state: val\n");
  EXPECT_THAT(error_of(kRows + maker("include { phase: TRAIN }") + reader).help,
              HasSubstr("this phase"));
  EXPECT_EQ(error_of(kRows + reader + maker("")).because,
            "layer m makes it only later (net.prototxt:3)");
  EXPECT_EQ(net_from("input: 'x'\n" + kRows).nodes.size(), 1);
  EXPECT_EQ(error_of("input: 'other'\n" + kRows).code, Code::config_invalid);
}

TEST_F(Causes, LayersThatShareACauseShareItsMessage) {
  std::string idle = kRows;
  std::string broken = kRows;
  for (int i = 0; i < 15; ++i) {
    idle += cat("layer { name: 'l", i, "' type: 'TanH' bottom: 'x' top: 'x' relu_param { } }\n");
    broken += cat("layer { name: 'l", i, "' type: 'InnerProduct' bottom: 'x' top: 'y", i, "' }\n");
  }
  EXPECT_THAT(messages(net_from(idle).warnings),
              testing::ElementsAre("net.prototxt:2: relu_param has no effect on layers l0, l1, l2, "
                                   "l3, l4, l5, l6, l7, l8, l9, l10, l11 and 3 more"));
  const Error error = error_of(broken);
  EXPECT_THAT(error.further, testing::IsEmpty());
  EXPECT_THAT(error.because, testing::StartsWith("the same holds for layers l1, l2, "));
}

TEST_F(Causes, ARecordIsNamedOnlyWhenItIsSurelyTheOne) {
  write_lmdb("a_lmdb", 4, [](int i) { return banded_image(i, {4, 4, 4}); });
  const auto data = [](const char* top) {
    return cat("layer { name: '", top, "' type: 'Data' top: '", top,
               "' data_param { source: 'a_lmdb' batch_size: 4 } }\n");
  };
  const std::pair<const char*, bool> cases[] = {
      {"type: 'Softmax'", true},
      {"type: 'Softmax' softmax_param { axis: 0 }", false},
      {"type: 'Permute' permute_param { order: [0, 2, 1] }", true},
      {"type: 'Permute' permute_param { order: [3, 1] }", false},
      {"type: 'BatchNorm'", false},
      {"type: 'Eltwise' bottom: 'x'", true},
      {"type: 'Eltwise' bottom: 'other'", false}};
  for (const auto& [layer, named] : cases) {
    const Net net =
        net_from(cat(data("x"), data("other"), "layer { bottom: 'x' top: 'y' ", layer, " }"));
    EXPECT_EQ(net.source_of(net.value_named("y")), named ? net.nodes.data() : nullptr) << layer;
  }
}

TEST_F(Causes, AWholeFileOfAnotherFormatIsCalledWhatItIs) {
  using namespace std::string_literals;
  write_job("max_iter: 1");
  train(kCpu);
  write_file("a.pt", "PK\x03\x04\0\0archive/data.pkl"s);
  ASSERT_EQ(shell("mini_export --model net.prototxt --weights run_iter_1.caffemodel --out a.onnx "
                  "&& mini_data mean train_lmdb a.mean")
                .status,
            0);
  const std::pair<std::string, const char*> cases[] = {{"a.pt", "PyTorch checkpoint"},
                                                       {"a.onnx", "model in ONNX"},
                                                       {"a.mean", "mean file"},
                                                       {"net.prototxt", "text file"},
                                                       {"run_iter_1.solverstate", "solver state"}};
  for (const auto& [file, format] : cases) {
    EXPECT_EQ(error_from([file = file] { train(kCpu, "", {file}); }).message,
              cat(file, " is a ", format, ", not a weights file"));
  }
  EXPECT_EQ(error_from([] { train(kCpu, "run_iter_1.caffemodel"); }).message,
            "run_iter_1.caffemodel is a weights file, not a solver state");
  write_file("cut.caffemodel", read_file("run_iter_1.caffemodel", "weights").substr(0, 900));
  EXPECT_EQ(error_from([] { train(kCpu, "", {"cut.caffemodel"}); }).message,
            "cut.caffemodel is not a whole weights file");
}

TEST_F(Causes, AScanAdvisesEnoughClassesForBothSets) {
  write_job("max_iter: 1 test_whole_set: true test_interval: 1");
  write_lmdb("train_lmdb", 12, [](int i) { return banded_image(i, {1, 8, 8}, 6); });
  write_lmdb("test_lmdb", 12, [](int i) { return banded_image(i, {1, 8, 8}, 8); });
  EXPECT_EQ(shell("mini_check --solver solver.prototxt --scan-data 2>&1 | grep -o 'num_output to "
                  "[0-9]*' | sort -u")
                .out,
            "num_output to 8\n");
}

TEST_F(Causes, ALossWithNoWeightAndFlatRowsAreNamedAsSuch) {
  write_job("max_iter: 1");
  replace_in("net.prototxt", "top: 'loss'", "top: 'loss' loss_weight: 0");
  const Error error = error_from([] { train(kCpu); });
  EXPECT_EQ(std::tuple(error.layer, error.message),
            std::tuple("loss", "every loss has a loss_weight of 0, so there is nothing to learn"));
  EXPECT_EQ(error_of(kRows + "layer { type: 'Flatten' bottom: 'x' top: 'f' }"
                             "layer { type: 'Convolution' bottom: 'f' top: 'y' convolution_param "
                             "{ num_output: 1 kernel_size: 5 } }")
                .message,
            "the bottom [2, 48] is flat, with no axis for the kernel to move along");
}

}  // namespace
}  // namespace mini
