// Walks the registry: every built-in layer needs a case here.
#include <cstdlib>
#include <set>

#include "core/api/layer_check.h"
#include "core/base/files.h"
#include "tests/support/datasets.h"
#include "tests/support/manual.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

struct Case {
  std::string type;
  std::string options;
  std::vector<Shape> bottoms;
  int tops = 1;
  std::map<int, float> index_limits = {};  // the bottoms that hold labels or indices

  std::string net() const { return net_around(cat("type: '", type, "' ", options), bottoms, tops); }
};

std::vector<Case> all_cases() {
  const auto conv = [](const char* options, const std::vector<Shape>& bottoms) {
    return Case{"Convolution", cat("convolution_param { ", options, " }"), bottoms,
                static_cast<int>(bottoms.size())};
  };
  const auto pool = [](const char* options, const Shape& bottom, int tops = 1) {
    return Case{"Pooling", cat("pooling_param { ", options, " }"), {bottom}, tops};
  };
  return {
      {"AbsVal", "", {{3, 7}}},
      {"ArgMax", "argmax_param { top_k: 2 out_max_val: true }", {{2, 3, 2}}},
      {"ArgMax", "argmax_param { axis: 1 }", {{2, 5, 3}}},
      {"BatchReindex", "", {{3, 2, 2}, {5}}, 1, {{1, 3}}},
      {"Bias", "bias_param { num_axes: -1 }", {{2, 3, 4}}},
      {"Bias", "", {{2, 3, 4}, {3}}},
      {"BNLL", "", {{3, 7}}},
      {"Clip", "clip_param { min: -0.5 max: 0.25 }", {{3, 7}}},
      {"ContrastiveLoss",
       "contrastive_loss_param { margin: 3 }",
       {{6, 4}, {6, 4}, {6}},
       1,
       {{2, 2}}},
      {"Crop", "crop_param { offset: [1, 2] }", {{2, 2, 4, 5}, {1, 1, 2, 3}}},
      {"Crop", "crop_param { axis: 0 offset: 2 }", {{5}, {3}}},
      {"Deconvolution",
       "convolution_param { num_output: 4 kernel_size: 4 stride: 2 pad: 1 group: 2 }",
       {{2, 6, 3, 4}}},
      {"ELU", "elu_param { alpha: 0.5 }", {{3, 7}}},
      {"Exp", "exp_param { base: 2 shift: 1 }", {{3, 7}}},
      {"HingeLoss", "hinge_loss_param { norm: L2 }", {{4, 3}, {4}}, 1, {{1, 3}}},
      {"MultinomialLogisticLoss", "", {{4, 3}, {4}}, 1, {{1, 3}}},
      {"MVN", "mvn_param { eps: 0.5 }", {{2, 3, 5}}},
      {"Parameter", "parameter_param { shape { dim: [2, 3] } }", {}},
      {"Power", "power_param { power: 1.5 scale: 2 shift: 1 }", {{3, 7}}},
      {"PReLU", "", {{2, 3, 4}}},
      {"PReLU", "prelu_param { channel_shared: true }", {{2, 3, 4}}},
      {"Reduction", "reduction_param { operation: SUMSQ axis: 1 coeff: 2 }", {{2, 3, 4}}},
      {"Sigmoid", "", {{3, 7}}},
      {"Slice", "slice_param { slice_point: 1 }", {{2, 4, 3}}, 2},
      {"Swish", "swish_param { beta: 2 }", {{3, 7}}},
      {"TanH", "", {{3, 7}}},
      {"Threshold", "", {{3, 7}}},
      {"Tile", "tile_param { tiles: 3 }", {{2, 3, 2}}},
      {"Accuracy", "accuracy_param { top_k: 2 ignore_label: 9 }", {{6, 4, 2}, {6, 2}}, 2, {{1, 4}}},
      {"BatchNorm", "", {{3, 8, 7, 7}}},
      {"BatchNorm", "", {{9, 3}}},
      {"BatchNorm", "batch_norm_param { use_global_stats: true }", {{2, 3, 4}}},
      {"Concat", "", {{2, 8, 2, 3}, {2, 16, 2, 3}, {2, 8, 2, 3}}},
      {"Concat", "concat_param { axis: 0 }", {{2}, {1}, {3}}},
      {"Concat", "concat_param { axis: -1 }", {{2, 3, 1}, {2, 3, 4}}},
      conv("num_output: 4 kernel_size: 7 pad: 3 stride: 2", {{2, 3, 9, 8}}),
      conv("num_output: 8 kernel_size: 3 pad: 1 group: 8", {{2, 8, 5, 6}}),
      conv("num_output: 1 kernel_size: 1", {{1, 1, 1, 1}}),
      conv("num_output: 8 kernel_size: 3 pad: 1 stride: 2", {{2, 8, 7, 6}}),
      conv("num_output: 6 kernel_size: 2 group: 3 dilation: 2 bias_term: false", {{2, 3, 5, 5}}),
      conv("num_output: 3 kernel_size: 3 pad: 1", {{1, 2, 70, 3}}),
      conv("num_output: 2 kernel_size: 2 pad: 1", {{1, 2, 3, 3, 4}}),
      conv("num_output: 2 kernel_size: 3 axis: 2", {{2, 2, 3, 5}, {2, 2, 3, 5}}),
      {"Data",
       "data_param { source: 'lmdb' batch_size: 3 } transform_param { crop_size: 5 mirror: true "
       "mean_value: 9 }",
       {},
       2},
      {"Dropout", "", {{3, 5, 2}}},
      {"DummyData",
       "dummy_data_param { shape { dim: [2, 3, 4, 5] } data_filler { type: 'gaussian' } "
       "data_filler { type: 'positive_unitball' } }",
       {},
       2},
      {"DummyData", "dummy_data_param { num: 1 channels: 2 height: 3 width: 4 }", {}},
      {"Eltwise", "eltwise_param { coeff: [2, -1, 0.5] }", {{2, 5}, {2, 5}, {2, 5}}},
      {"Eltwise", "eltwise_param { operation: PROD }", {{2, 5}, {2, 5}, {2, 5}}},
      {"Eltwise", "eltwise_param { operation: MAX }", {{2, 5}, {2, 5}, {2, 5}}},
      {"Embed", "embed_param { input_dim: 5 num_output: 3 }", {{40, 2}}, 1, {{0, 5}}},
      {"EuclideanLoss", "", {{3, 4}, {3, 4, 1}}},
      {"Flatten", "", {{2, 3, 4}}},
      {"HDF5Data", "hdf5_data_param { source: 'hdf5.txt' batch_size: 3 shuffle: true }", {}},
      {"ImageData",
       "image_data_param { source: 'images.txt' batch_size: 2 new_height: 3 new_width: 5 }",
       {},
       2},
      {"InnerProduct", "inner_product_param { num_output: 8 }", {{3, 2, 4}}},
      {"InnerProduct",
       "inner_product_param { num_output: 3 axis: 2 transpose: true bias_term: false }",
       {{2, 3, 5}}},
      {"Input", "input_param { shape { dim: 3 } }", {}},
      {"LRN", "", {{2, 24, 2, 2}}},
      {"LRN", "lrn_param { local_size: 3 beta: 0.5 k: 2 }", {{2, 5, 2, 2}}},
      {"LRN", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }", {{1, 2, 4, 5}}},
      {"Log", "log_param { base: 2 scale: 3 shift: 1 }", {{3, 7}}},
      pool("pool: MAX kernel_size: 3 stride: 2 pad: 1", {2, 8, 6, 5}),
      pool("pool: MAX kernel_size: 2 stride: 3", {1, 11, 6, 6}, 2),
      pool("pool: MAX kernel_size: 2 stride: 2", {2, 8, 5, 4}),
      pool("pool: MAX kernel_size: 3 pad: 1", {1, 16, 4, 3}),
      pool("pool: MAX global_pooling: true", {1, 2, 17, 16}),
      pool("pool: AVE kernel_size: 3 stride: 2 pad: 1", {2, 3, 6, 5}),
      {"ReLU", "", {{3, 7}}},
      {"ReLU", "relu_param { negative_slope: -0.3 }", {{2, 3, 2, 2}}},
      {"Reshape", "reshape_param { shape { dim: [0, -1, 2] } }", {{2, 3, 4}}},
      {"Scale", "scale_param { bias_term: true }", {{2, 3, 4}}},
      {"Scale", "scale_param { axis: 0 bias_term: true }", {{2, 3, 4}, {2, 3}}},
      {"SigmoidCrossEntropyLoss",
       "loss_param { ignore_label: 255 normalization: VALID }",
       {{3, 4}, {3, 4}}},
      {"SigmoidCrossEntropyLoss", "", {{3}, {3}}},
      {"Silence", "", {{2}, {3}}, 0},
      {"Softmax", "", {{2, 5, 3}}},
      {"Softmax", "", {{2, 700}}},
      {"SoftmaxWithLoss", "", {{4, 5}, {4}}, 2, {{1, 5}}},
      {"SoftmaxWithLoss",
       "loss_weight: 3 loss_param { ignore_label: 255 }",
       {{2, 3, 4, 2}, {2, 1, 4, 2}},
       1,
       {{1, 3}}},
      {"Split", "", {{2, 3}}, 3},
      {"Axpy", "", {{2, 8, 1, 1}, {2, 8, 3, 2}, {2, 8, 3, 2}}},
      {"Axpy", "", {{2, 3}, {2, 3, 5}, {2, 3, 5}}},
      {"BatchNorm", "batch_norm_param { scale_bias: true }", {{3, 8, 4, 3}}},
      {"BatchNorm", "batch_norm_param { scale_bias: true use_global_stats: true }", {{2, 3, 4}}},
      {"ConvolutionDepthwise", "convolution_param { kernel_size: 3 pad: 1 }", {{2, 8, 4, 5}}},
      {"DepthwiseConvolution",
       "convolution_param { num_output: 6 group: 3 kernel_size: 2 stride: 2 }",
       {{2, 3, 4, 5}}},
      {"Im2col", "convolution_param { kernel_size: 3 stride: 2 pad: 1 }", {{2, 2, 5, 4}}},
      {"Im2col", "convolution_param { kernel_size: 2 dilation: 2 }", {{1, 2, 3, 4, 3}}},
      {"InfogainLoss", "loss_param { ignore_label: 9 }", {{3, 4, 2}, {3, 2}, {4, 4}}, 2, {{1, 4}}},
      {"InfogainLoss", "infogain_loss_param { source: 'gains' }", {{3, 2}, {3}}, 1, {{1, 2}}},
      {"Interp", "interp_param { zoom_factor: 3 shrink_factor: 2 pad_beg: -1 }", {{2, 3, 6, 4}}},
      {"Interp", "interp_param { height: 1 width: 7 }", {{1, 2, 3, 1}}},
      {"Interp", "", {{1, 2, 7, 3}, {1, 1, 3, 5}}},
      {"LSTM", "recurrent_param { num_output: 3 }", {{4, 2, 5}, {4, 2}}},
      {"LSTM",
       "recurrent_param { num_output: 3 expose_hidden: true }",
       {{3, 2, 2, 2}, {3, 2}, {2, 4}, {1, 2, 3}, {1, 2, 3}},
       3},
      {"Normalize", "", {{2, 3, 2, 2}}},
      {"Normalize", "norm_param { across_spatial: false channel_shared: false }", {{2, 3, 2, 2}}},
      {"Permute", "permute_param { order: [0, 2, 3, 1] }", {{2, 3, 4, 5}}},
      {"Permute", "permute_param { order: 2 }", {{2, 3, 4}}},
      pool("pool: AVE kernel_size: 3 stride: 2 ceil_mode: false", {1, 2, 6, 5}),
      {"ReLU6", "relu6_param { negative_slope: 0.25 }", {{3, 7}}},
      {"RNN", "recurrent_param { num_output: 3 }", {{1, 2, 5}, {1, 2}, {2, 2}}},
      {"RNN",
       "recurrent_param { num_output: 4 expose_hidden: true }",
       {{3, 2, 2}, {3, 2}, {1, 2, 4}},
       2},
      {"ShuffleChannel", "shuffle_channel_param { group: 2 }", {{2, 6, 2, 3}}},
      {"SoftmaxWithLoss",
       "loss_param { label_smoothing: 0.2 ignore_label: 9 }",
       {{3, 4, 2}, {3, 2}},
       1,
       {{1, 4}}},
      {"SPP", "spp_param { pyramid_height: 3 }", {{2, 2, 5, 7}}},
      {"SPP", "spp_param { pyramid_height: 2 pool: AVE }", {{1, 3, 5, 4}}},
  };
}

void write_sources() {
  write_lmdb("lmdb", 5, [](int i) { return banded_image(i, {3, 8, 7}); });
  write_hdf5("rows.h5", {{"y0", {{4, 2}, {1, 2, 3, 4, 5, 6, 7, 8}}}});
  write_file("hdf5.txt", "rows.h5\n");
  write_file("a.png", png_bytes(1, 2, 2, {0, 50, 100, 150}));
  write_file("images.txt", "a.png 1\n");
  // A BlobProto of the shape [2, 2], with four floats that are near 0.75 and 3.
  write_file("gains", "\x3A\x04\x0A\x02\x02\x02\x2A\x10????@@@@@@@@????");
}

TEST(Registry, EveryLayerHasACase) {
  std::set<std::string> covered;
  for (const Case& c : all_cases()) covered.insert(c.type);
  for (const auto& [name, type] : layer_types()) {
    EXPECT_TRUE(!type.plugin.empty() || covered.contains(name))
        << name << " needs a case in all_cases()";
  }
}

using Manual = InFolder;

TEST_F(Manual, HasTheTableOfLayersThatTheRegistryGives) {
  write_sources();
  std::vector<std::string> nets;
  for (const Case& c : all_cases()) nets.push_back(c.net());
  const std::string path = installed("share/minitrain/docs/layers.md");
  const std::string page = read_file(path, "manual");
  const size_t start = page.find("| layer | options |");
  const size_t end = page.find("\n\n", start);
  ASSERT_NE(end, std::string::npos);
  const std::string current = page.substr(0, start) + layer_table(nets) + page.substr(end + 1);
  if (std::getenv("MINI_UPDATE_DOCS") != nullptr) return write_file(path, current);
  EXPECT_EQ(page, current) << "run this test with MINI_UPDATE_DOCS=1";
}

using Infogain = InFolder;

TEST_F(Infogain, NeedsAMatrixOfTheRightSize) {
  write_sources();
  const auto message = [](const char* options) {
    const std::string net = net_around(cat("type: 'InfogainLoss' ", options), {{4, 3}, {4}});
    return error_from([&] { net_from(net); }).message;
  };
  EXPECT_EQ(message(""), "InfogainLoss has no matrix");
  EXPECT_EQ(message("infogain_loss_param { source: 'gains' }"),
            "gains holds the shape [2, 2], and the scores have 3 classes");
}

MINI_ON_EACH_DEVICE(Layers);

TEST_P(Layers, PassTheCheckerInDebugMode) {
  write_sources();
  for (const Case& c : all_cases())
    EXPECT_EQ(check_net(c.net(), {.on_gpu = on_gpu()}), "") << c.net();
}

TEST_P(Layers, GiveTheSameBitsInDebugAndRelease) {
  write_sources();
  for (const Case& c : all_cases()) {
    SeededNet release(c.net(), settings());
    const Arrays eager = release.run();
    EXPECT_EQ(release.run(), eager) << "replayed: " << c.net();
    EXPECT_EQ(SeededNet(c.net(), settings(true)).run(), eager) << c.net();
  }
}

// On inputs that bf16 holds exactly, so that no maximum or ReLU flips.
TEST_P(Layers, StayCloseInLowerPrecision) {
  write_sources();
  for (const Case& c : all_cases()) {
    const auto run_in = [&](Precision precision) {
      SeededNet seeded(
          c.net(),
          {.device = GetParam(), .debug = true, .precision = precision, .tune = false, .seed = 0});
      for (auto& input : seeded.inputs) {
        for (float& x : input.second.values) x = Bf16(x);
      }
      return seeded.run();
    };
    const Arrays exact = run_in(Precision::fp32);
    for (const auto& [precision, tolerance] :
         {std::pair(Precision::tf32, 5e-3), std::pair(Precision::bf16, 3e-2)}) {
      for (const auto& [name, array] : run_in(precision)) {
        EXPECT_LT(relative_difference(array, exact.at(name)), tolerance)
            << name << " in " << name_of(precision) << " of " << c.net();
      }
    }
  }
}

TEST_P(Layers, TakeTheLastIndexAndRefuseAnyOtherNumber) {
  write_sources();
  for (const Case& c : all_cases()) {
    for (const bool debug : {false, true}) {
      SeededNet seeded(c.net(), settings(debug));
      const Node& node = seeded.model.net().nodes.back();
      for (int i = 0; i < std::ssize(node.bottoms); ++i) {
        const std::vector<Contract>& contracts = node.bottoms[i].contracts;
        ASSERT_EQ(!contracts.empty() && contracts[0].domain.whole, c.index_limits.contains(i))
            << c.net();
        if (!c.index_limits.contains(i)) continue;
        const float limit = c.index_limits.at(i);
        Array& indices = seeded.inputs.at(cat('x', i));
        const Code outside = contracts[0].kind == Contract::Kind::labels ? Code::label_out_of_range
                                                                         : Code::index_out_of_range;
        const std::pair<float, Code> refused[] = {{-1, outside},
                                                  {limit, outside},
                                                  {0.5, Code::index_not_integer},
                                                  {NAN, Code::non_finite}};
        for (const auto& [value, code] : refused) {
          indices.values.back() = value;
          const Error error = error_from([&] { seeded.run(); });
          EXPECT_EQ(error.code, code) << value << " in " << c.net();
          EXPECT_EQ(error.blob, cat('x', i));
          EXPECT_EQ(error.index, Format{indices.shape}.index_at(indices.shape.count() - 1));
        }
        indices.values.back() = limit - 1;
        EXPECT_EQ(error_text([&] { seeded.run(); }), "");
      }
    }
  }
}

}  // namespace
}  // namespace mini
