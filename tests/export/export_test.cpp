// mini_export. tests/peers/onnx_test.py runs what it writes in ONNX Runtime and Caffe.
#include <gmock/gmock.h>

#include <filesystem>

#include "core/base/files.h"
#include "core/formats/npy.h"
#include "tests/support/datasets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using Export = InFolder;

const std::string kExport = "mini_export --model net.prototxt --weights net.caffemodel ";

// The log of an export that must succeed, without its prefixes.
std::string log_of(const std::string& flags) {
  const Outcome outcome = shell(kExport + flags + " 2>log && sed -E 's/^[^]]*] //' log");
  EXPECT_EQ(outcome.status, 0) << read_file("log", "log");
  return outcome.out;
}

std::string refusal_of(const std::string& flags) { return shell(kExport + flags).error(); }

// The input x of shape [2, 2, 3, 3] on line 1, then these layers, with their fillers for weights.
void write_model(const std::string& layers) {
  write_file("net.prototxt", "input: 'x' input_shape { dim: [2, 2, 3, 3] }\n" + layers);
  Array x = Array::zeros({2, 2, 3, 3});
  for (size_t i = 0; i < x.values.size(); ++i) x.values[i] = static_cast<float>(i * i % 11);
  write_npy("x.npy", x);
  const Outcome outcome = shell(
      "mini_run --device cpu --model net.prototxt --input x=x.npy --phase TRAIN --out trained "
      "--save-weights net.caffemodel");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
}

std::vector<float> output_of(const std::string& stem) {
  const Outcome outcome = shell(cat("mini_run --device cpu --input x=x.npy --out . --model ", stem,
                                    ".prototxt --weights ", stem, ".caffemodel"));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return read_npy("y.npy").values;
}

std::string deployed_types() {
  return shell("sed -n 's/^  type: //p' deploy.prototxt | xargs").out;
}

void expect_same_outputs() {
  EXPECT_THAT(output_of("deploy"), testing::Pointwise(testing::FloatNear(1e-5F), output_of("net")));
}

const std::string kConvolution =
    "layer { name: 'conv' type: 'Convolution' bottom: 'x' top: 'c' convolution_param { num_output: "
    "2 kernel_size: 1 bias_term: false weight_filler { type: 'gaussian' } } }\n";
const std::string kNormalise =
    "layer { name: 'bn' type: 'BatchNorm' bottom: 'c' top: 'n' }\n"
    "layer { name: 'scale' type: 'Scale' bottom: 'n' top: 'n' scale_param { bias_term: true filler "
    "{ type: 'gaussian' } bias_filler { type: 'gaussian' } } }\n";

TEST_F(Export, MakesADeployNetFromATrainingNet) {
  write_job("max_iter: 1", "", "mean_value: 7");
  ASSERT_EQ(shell("mini_train --solver solver.prototxt --device cpu && "
                  "mv run_iter_1.caffemodel net.caffemodel")
                .status,
            0);
  EXPECT_EQ(log_of("--out deploy.prototxt"),
            "Input data [5, 1, 8, 8]: take the pixels as grey, 0 to 255; resize to height 8 and "
            "width 8, bilinearly; subtract (7); "
            "multiply by 0.00390625\n"
            "Output prob [5, 4]\n"
            "Wrote deploy.prototxt and deploy.caffemodel\n");
  EXPECT_EQ(deployed_types(), "Input Convolution ReLU Dropout InnerProduct Softmax\n");

  // Weights as Caffe writes them, with no recipe.
  std::filesystem::remove_all("test_lmdb");
  const std::string weights = read_file("net.caffemodel", "weights");
  write_file("net.caffemodel", weights.substr(0, weights.rfind("\xb2\xc3\x0d")));
  EXPECT_EQ(refusal_of("--out net.onnx"),
            "error[file-missing]: the dataset test_lmdb does not exist\n"
            "  layer    test (Data), test_lmdb\n"
            "  help     only the shape of data is needed: mini_export takes it as --shape "
            "data=N,C,H,W\n");
  EXPECT_EQ(log_of("--out deploy.prototxt --shape data=1,1,8,8 --raw-inputs --outputs conv"),
            "Input data [1, 1, 8, 8]: take the pixels as grey, 0 to 255\n"
            "Output conv [1, 4, 6, 6]\n"
            "Wrote deploy.prototxt and deploy.caffemodel\n");
  EXPECT_EQ(deployed_types(), "Input Bias Power Convolution ReLU Dropout\n");
}

TEST_F(Export, FoldsBatchNormAndScaleIntoTheConvolution) {
  write_model(kConvolution + kNormalise + "layer { name: 'y' type: 'TanH' bottom: 'n' top: 'y' }");
  EXPECT_EQ(log_of("--out deploy.prototxt"),
            "Input x [2, 2, 3, 3]\n"
            "Output y [2, 2, 3, 3]\n"
            "Folded 2 layers into the layers before\n"
            "Wrote deploy.prototxt and deploy.caffemodel\n");
  EXPECT_EQ(deployed_types(), "Input Convolution TanH\n");
  expect_same_outputs();
}

TEST_F(Export, LeavesAConvolutionAloneThatAnotherLayerReads) {
  write_model(kConvolution + kNormalise +
              "layer { name: 'y' type: 'Eltwise' bottom: 'c' bottom: 'n' top: 'y' }");
  log_of("--out deploy.prototxt");
  EXPECT_EQ(deployed_types(), "Input Convolution Scale Eltwise\n");
  expect_same_outputs();
}

TEST_F(Export, SpellsForksAsCaffeDoesAndWarnsWhereItCannot) {
  write_model(
      "layer { name: 'conv' type: 'ConvolutionDepthwise' bottom: 'x' top: 'c' forward_type: FLOAT16"
      " convolution_param { kernel_size: 1 weight_filler { type: 'gaussian' } } }\n"
      "layer { name: 'bn' type: 'BatchNorm' bottom: 'c' top: 'c' batch_norm_param { scale_filler { "
      "type: 'gaussian' } } }\n"
      "layer { name: 'mean' type: 'Pooling' bottom: 'c' top: 'gate' pooling_param { pool: AVE "
      "kernel_size: 2 stride: 2 ceil_mode: false } }\n"
      "layer { name: 'sum' type: 'Axpy' bottom: 'gate' bottom: 'c' bottom: 'x' top: 'y' }\n"
      "layer { name: 'six' type: 'ReLU6' bottom: 'y' top: 'y' }");
  EXPECT_EQ(log_of("--out deploy.prototxt"),
            "Input x [2, 2, 3, 3]\n"
            "Output y [2, 2, 3, 3]\n"
            "Folded 2 layers into the layers before\n"
            "Wrote deploy.prototxt and deploy.caffemodel\n"
            "warning[export-differs]: Caffe 1.0 has no ReLU6, and cannot read layer six\n"
            "warning[export-differs]: Caffe 1.0 has no ceil_mode, and cannot read layer mean\n");
  EXPECT_EQ(deployed_types(), "Input Convolution Pooling Flatten Scale Eltwise ReLU6\n");
  EXPECT_EQ(shell("grep FLOAT16 deploy.prototxt").out, "");
  expect_same_outputs();
}

TEST_F(Export, FreesTheBatchAxisUnlessALayerFixesIt) {
  write_model(kConvolution +
              "layer { name: 'flat' type: 'Reshape' bottom: 'c' top: 'y' reshape_param { shape { "
              "dim: [2, 18] } } }");
  EXPECT_EQ(log_of("--out net.onnx"),
            "Input x [2, 2, 3, 3]\n"
            "Output y [2, 18]\n"
            "Wrote net.onnx\n"
            "warning[export-differs]: The batch size is fixed at 2: layer flat fits no other\n");
  EXPECT_THAT(read_file("net.onnx", "model"), testing::Not(testing::HasSubstr("batch")));
  log_of("--out net.onnx --outputs c");
  EXPECT_THAT(read_file("net.onnx", "model"), testing::HasSubstr("batch"));
}

TEST_F(Export, NamesEveryLayerWithNoOnnxFormAndWritesNothing) {
  write_model(
      "layer { name: 'taps' type: 'Im2col' bottom: 'x' top: 't' convolution_param { kernel_size: 2 "
      "} }\n"
      "layer { name: 'noise' type: 'Dropout' bottom: 't' top: 'y' phase: TRAIN }\n" +
      kConvolution);
  EXPECT_EQ(refusal_of("--out net.onnx"),
            "error[config-invalid]: Im2col has no ONNX form\n"
            "  layer    taps (Im2col), net.prototxt:2\n"
            "  help     end the net before this layer with --outputs, or export to a .prototxt\n"
            "error[config-invalid]: Dropout that stays random has no ONNX form\n"
            "  layer    noise (Dropout), net.prototxt:3\n"
            "  help     remove the layer's phase: TRAIN\n");
  EXPECT_FALSE(std::filesystem::exists("net.onnx"));
  log_of("--out net.onnx --outputs c");
  log_of("--out deploy.prototxt");
}

TEST_F(Export, RefusesBadFlags) {
  write_model(kConvolution);
  EXPECT_EQ(refusal_of("--out net.pb"),
            "error[usage]: the name net.pb does not tell which format to write\n"
            "  help     end it with .onnx or .prototxt\n");
  EXPECT_EQ(refusal_of("--out ./net.prototxt"),
            "error[usage]: the command would overwrite ./net.prototxt, which is one of its inputs\n"
            "  file     ./net.prototxt\n"
            "  help     give the output another name\n");
  for (const char* shape : {"x", "x=", "x=1,0", "x=1,,2", "x=2.5", "x=99999999999999999999"}) {
    EXPECT_EQ(refusal_of(cat("--out a.onnx --shape ", shape)),
              cat("error[usage]: --shape cannot be \"", shape,
                  "\"\n  help     write the blob and its sizes, as in --shape data=1,3,224,224\n"));
  }
  EXPECT_EQ(refusal_of("--out a.onnx --shape data=1,2"),
            "error[unknown-blob]: the deploy net has no input \"data\"\n"
            "  blob     data\n"
            "  help     its inputs are x\n");
  EXPECT_EQ(refusal_of("--out a.onnx --outputs score"),
            "error[unknown-blob]: the deploy net has no blob \"score\"\n"
            "  file     net.prototxt\n"
            "  blob     score\n"
            "  help     name a top of a layer that is not a loss or Accuracy\n");
}

TEST_F(Export, RefusesWeightsThatAreMissingOrNotFinite) {
  write_model(kConvolution);
  EXPECT_EQ(shell("mini_export --model net.prototxt --out net.onnx").error(),
            "error[usage]: the net has weights, and no file gives them\n"
            "  help     add --weights FILE.caffemodel\n");
  const std::string net = read_file("net.prototxt", "net");
  write_file("net.prototxt", net + kNormalise);
  EXPECT_EQ(refusal_of("--out net.onnx"),
            "error[weights-mismatch]: the weights hold nothing for layers bn, scale\n"
            "  layer    bn (BatchNorm), net.prototxt:3\n"
            "  help     give the weights that were trained with this net\n");

  write_file("net.prototxt", net);
  std::string weights = read_file("net.caffemodel", "weights");
  const size_t values = weights.find("\x2a\x10");  // BlobProto.data, with four floats
  ASSERT_NE(values, std::string::npos);
  write_file("net.caffemodel", weights.replace(values + 2, 4, "\xff\xff\xff\x7f"));
  EXPECT_EQ(refusal_of("--out net.onnx"),
            "error[non-finite]: parameter 0 holds nan\n"
            "  layer    conv (Convolution), net.prototxt:2\n"
            "  help     export a snapshot from before the run diverged\n");
}

}  // namespace
}  // namespace mini
