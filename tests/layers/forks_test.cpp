// What forks of Caffe add: their layers, options and weights, and the refusal of the rest.
#include "core/base/files.h"
#include "core/config/prototxt.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Forks);
using ForkFiles = InFolder;

Array counting(const Shape& shape) {
  Array array = Array::zeros(shape);
  for (int64_t i = 0; i < shape.count(); ++i) array.values[i] = static_cast<float>(i);
  return array;
}

TEST_P(Forks, LayersGiveTheValuesWorkedOutByHand) {
  struct Example {
    const char* layer;
    std::vector<Array> bottoms;
    Array top;
  };
  const Example examples[] = {
      {"type: 'ReLU6'", {{{4}, {-1, 2, 6, 7}}}, {{4}, {0, 2, 6, 6}}},
      {"type: 'Permute' permute_param { order: 1 }",
       {counting({2, 3})},
       {{3, 2}, {0, 3, 1, 4, 2, 5}}},
      {"type: 'ShuffleChannel' shuffle_channel_param { group: 2 }",
       {counting({1, 6, 1, 2})},
       {{1, 6, 1, 2}, {0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11}}},
      {"type: 'Axpy'",
       {{{1, 2, 1, 1}, {2, -1}}, counting({1, 2, 1, 2}), {{1, 2, 1, 2}, {5, 5, 5, 6}}},
       {{1, 2, 1, 2}, {5, 7, 3, 3}}},
      {"type: 'Interp' interp_param { zoom_factor: 2 }",
       {counting({1, 1, 2, 2})},
       {{1, 1, 3, 3}, {0, 0.5, 1, 1, 1.5, 2, 2, 2.5, 3}}},
      {"type: 'Normalize' norm_param { across_spatial: false scale_filler { value: 10 } }",
       {{{1, 2, 2}, {3, 0, 4, -2}}},
       {{1, 2, 2}, {6, 0, 8, -10}}},
      {"type: 'Pooling' pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }",
       {counting({1, 1, 3, 5})},
       {{1, 1, 1, 2}, {6, 8}}},
      {"type: 'ConvolutionDepthwise' convolution_param { num_output: 7 kernel_size: 2 "
       "weight_filler { value: 1 } }",
       {counting({1, 2, 2, 2})},
       {{1, 2, 1, 1}, {6, 22}}}};
  for (const Example& example : examples) {
    const Array top = forward(example.layer, example.bottoms, settings(true)).at("y0");
    EXPECT_LT(relative_difference(top, example.top), 1e-6) << example.layer << " gives " << top;
  }
}

TEST_P(Forks, Relu6PassesAGradientOnlyBetweenItsLimits) {
  SeededNet seeded(net_around("type: 'ReLU6'", {{4}}), settings());
  seeded.inputs["x0"].values = {-1, 1, 5.5, 7};
  seeded.gradients["y0"].values = {1, 2, 3, 4};
  EXPECT_EQ(seeded.run().at("x0.diff").values, (std::vector<float>{0, 2, 3, 0}));
}

TEST(ForkOptions, AreRefusedWhereTheyCannotWork) {
  const std::pair<const char*, const char*> cases[] = {
      {"type: 'Pooling' pooling_param { kernel_size: 2 ceil_mode: true round_mode: FLOOR }",
       "both round_mode and ceil_mode are set"},
      {"type: 'Permute' permute_param { order: [1, 1] }", "order names axis 1 twice"},
      {"type: 'Permute' permute_param { order: 4 }",
       "order names axis 4, and the bottom has the shape [2, 6, 4, 4]"},
      {"type: 'ShuffleChannel' shuffle_channel_param { group: 4 }", "group is 4, with 6 channels"},
      {"type: 'Interp'", "Interp needs its top's size in exactly one way"},
      {"type: 'Interp' interp_param { height: 2 }", "width is not set"},
      {"type: 'Interp' interp_param { zoom_factor: 2 pad_end: 1 }", "pad_end is 1"},
      {"type: 'Interp' interp_param { zoom_factor: 2 pad_beg: -4 }",
       "pad_beg and pad_end leave nothing of the bottom [2, 6, 4, 4]"},
      {"type: 'Axpy' bottom: 'x0' bottom: 'x0'",
       "x0 has the shape [2, 6, 4, 4], and must have [2, 6, 1, 1]"},
      {"type: 'Normalize' norm_param { eps: -1 }", "eps is -1"}};
  for (const auto& one : cases) {
    EXPECT_EQ(error_from([&] {
                net_from(net_around(one.first, {{2, 6, 4, 4}}));
              }).message,
              one.second);
  }
}

TEST(ForkOptions, NvcaffesHintsDrawNoWarning) {
  const Net net = net_from(
      "default_forward_type: FLOAT16 global_grad_scale: 10 " +
      net_around("type: 'Convolution' forward_math: FLOAT convolution_param { num_output: 1 "
                 "kernel_size: 1 cudnn_convolution_algo_seeker: FINDEX }",
                 {{1, 1, 1, 1}}));
  EXPECT_EQ(messages(net.warnings), std::vector<std::string>{});
}

TEST(Unsupported, EachTypeIsRefusedOnceByNameEvenBehindAnother) {
  const Error error = error_from([] {
    net_from(
        "layer { name: 'feed' type: 'Python' top: 'x' python_param { module: 'm' layer: 'L' } }\n"
        "layer { name: 'p1' type: 'MultiBoxLoss' bottom: 'x' top: 'p1' multibox_loss_param { "
        "num_classes: 8 } }\n"
        "layer { name: 'p2' type: 'MultiBoxLoss' bottom: 'x' top: 'p2' }\n"
        "layer { name: 'p3' type: 'MultiBoxLoss' bottom: 'x' top: 'p3' }\n"
        "layer { name: 'f' type: 'Filter' bottom: 'p1' top: 'f' }\n");
  });
  std::string text = error.text();
  for (const Report& report : error.further) text += report.text();
  EXPECT_EQ(text,
            "error[unknown-layer]: a Python layer runs the code of a module that the net names\n"
            "  layer    feed (Python), net.prototxt:1\n"
            "  help     if you trust the net, pass --python-layers, or in Python "
            "python_layers=True (docs/python.md)\n"
            "error[unknown-layer]: minitrain does not run the MultiBoxLoss layer of SSD\n"
            "  layer    p1 (MultiBoxLoss), net.prototxt:2\n"
            "  because  the same holds for layers p2, p3\n"
            "  help     to train a detector, write its targets to HDF5Data and its loss as a "
            "custom layer\n"
            "error[unknown-layer]: minitrain does not run the Filter layer of Caffe\n"
            "  layer    f (Filter), net.prototxt:5\n"
            "  help     its top's size depends on values: keep every row, and give the unwanted "
            "ones the loss's ignore_label\n");
}

TEST(Unsupported, OldNamesAndSsdsTransformsAreRefusedToo) {
  const auto message = [](const char* text) { return error_from([&] { net_from(text); }).message; };
  EXPECT_EQ(message("layers { type: WINDOW_DATA top: 'x' }"),
            "minitrain does not run the WindowData layer of Caffe");
  EXPECT_EQ(message("layer { type: 'Data' top: 'x' transform_param { expand_param {} } }"),
            "minitrain does not run the expand_param of SSD");
}

TEST_F(ForkFiles, Hdf5SnapshotsAreRefusedWithTheWayOut) {
  write_job("max_iter: 1");
  write_hdf5("run.h5", {{"iter", {{1}, {3}}}});
  const Settings settings{.device = DeviceChoice::cpu};
  const char* help =
      "HDF5Data reads datasets; have Caffe save weights with snapshot_format: BINARYPROTO";
  EXPECT_EQ(error_from([&] { train(settings, "run.h5"); }).help, help);
  EXPECT_EQ(error_from([&] { train(settings, "", {"run.h5"}); }).help, help);
}

// Protobuf's binary form by hand, since our schema cannot write what a fork's does.
std::string varint(size_t value) {
  const auto low = static_cast<char>(value & 127);
  return value < 128 ? std::string(1, low) : static_cast<char>(low | 128) + varint(value >> 7);
}

std::string field(size_t number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

enum RawType : uint8_t { kDouble, kFloat, kHalf, kInt };

template <class T>
std::string raw_blob(RawType type, const std::vector<T>& values) {
  const std::string bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  return field(7, field(7, field(1, varint(values.size()))) + varint(10 << 3) + varint(type) +
                      field(12, bytes));
}

// (x - mean) / sqrt(variance) * scale + bias, for x = [3, 3].
Array normalised_with(const std::string& stored) {
  write_file("nv.caffemodel", field(100, field(1, "it") + stored));
  const std::string net =
      net_around("type: 'BatchNorm' batch_norm_param { scale_bias: true engine: CUDNN }", {{1, 2}});
  Model model(parse_prototxt(Prototxt::net, net, "net.prototxt"), {{Phase::test}},
              {"nv.caffemodel"}, {.device = DeviceChoice::cpu});
  model.start();
  return model.evaluate({{"x0", {{1, 2}, {3, 3}}}}).at("y0");
}

TEST_F(ForkFiles, NvcaffesFiveBlobsLoadInEitherOrderAndAnyType) {
  const std::string mean = raw_blob<double>(kDouble, {1, -5});
  const std::string variance = raw_blob<float>(kFloat, {4, 16});
  const std::string unused = raw_blob<float>(kFloat, {7});
  const std::string scale = raw_blob<uint16_t>(kHalf, {0x3800, 0xC200});  // 0.5 and -3
  const std::string bias = raw_blob<float>(kFloat, {10, 20});
  const std::string foreign = field(106, "\xFF");  // would not parse as Caffe's block 106
  const Array expected{{1, 2}, {10.5, 14}};
  EXPECT_LT(relative_difference(normalised_with(mean + variance + unused + scale + bias + foreign),
                                expected),
            1e-5);
  EXPECT_LT(relative_difference(normalised_with(scale + bias + mean + variance + unused), expected),
            1e-5);
  EXPECT_EQ(error_from([&] {
              normalised_with(raw_blob<int32_t>(kInt, {1, 2}) + variance + unused + scale + bias);
            }).message,
            "a blob's raw data is not marked as FLOAT, FLOAT16 or DOUBLE");
}

TEST_P(Forks, ScaleBiasStartsFromTheFirstBatchAndThenKeepsAverages) {
  const std::string net = net_around(
      "type: 'BatchNorm' batch_norm_param { moving_average_fraction: 0.75 bias_filler {} }",
      {{2, 1}});
  Model model(parse_prototxt(Prototxt::net, net, "net.prototxt"), {{Phase::train}}, {}, settings());
  model.request.commits_state = true;
  model.start();
  const auto stored_after = [&](float a, float b) {
    model.evaluate({{"x0", {{2, 1}, {a, b}}}});
    std::vector<float> blobs;
    for (const std::string& key : model.keyed().keys)
      blobs.push_back(model.device_state().read(key, {{1}}).values[0]);
    return blobs;
  };
  EXPECT_EQ(stored_after(2, 6), (std::vector<float>{4, 8, 1, 1, 0}));
  EXPECT_EQ(stored_after(8, 8), (std::vector<float>{5, 6, 1, 1, 0}));
}

TEST_P(Forks, TheirFusionsComputeWhatTheirLayersDo) {
  const std::string net =
      "layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [3, 8, 4, 5] } } }"
      "layer { name: 'c' type: 'ConvolutionDepthwise' bottom: 'x' top: 'c' "
      "convolution_param { kernel_size: 3 pad: 1 } }"
      "layer { name: 'rc' type: 'ReLU' bottom: 'c' top: 'c' }"
      "layer { name: 'a' type: 'BatchNorm' bottom: 'c' top: 'a' "
      "batch_norm_param { scale_bias: true } }"
      "layer { name: 'sum' type: 'Eltwise' bottom: 'x' bottom: 'a' top: 'sum' }"
      "layer { name: 'rs' type: 'ReLU' bottom: 'sum' top: 'sum' }"
      "layer { name: 'b' type: 'BatchNorm' bottom: 'sum' top: 'b' "
      "batch_norm_param { scale_bias: true } }"
      "layer { name: 'again' type: 'Scale' bottom: 'b' top: 'b' }";
  Settings alone = settings(true);
  alone.fuse = false;
  const Arrays expected = SeededNet(net, alone).run();
  SeededNet fused(net, settings(true));
  for (const auto& [name, array] : fused.run())
    EXPECT_LT(relative_difference(array, expected.at(name)), 1e-4) << name;
}

}  // namespace
}  // namespace mini
