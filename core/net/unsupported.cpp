#include "core/net/unsupported.h"

#include <algorithm>
#include <map>

#include "core/base/text.h"

namespace mini {

void refuse_if_unsupported(const std::string& type) {
  if (type == "Python") {
    throw Error({.code = Code::unknown_layer,
                 .message = "a Python layer runs the code of a module that the net names",
                 .help = "if you trust the net, pass --python-layers, or in Python "
                         "python_layers=True (docs/python.md)"});
  }
  struct Refusal {
    const char* owner;
    const char* instead;
  };
  constexpr const char* kTrainDetector =
      "to train a detector, write its targets to HDF5Data and its loss as a custom layer";
  static const std::map<std::string, Refusal> kRefusals = {
      {"Filter",
       {"Caffe",
        "its top's size depends on values: keep every row, and give the unwanted ones the loss's "
        "ignore_label"}},
      {"WindowData",
       {"Caffe", "cut the windows out beforehand, and read them with ImageData or Data"}},
      {"HDF5Output", {"Caffe", "remove it, and write blobs with mini_run --blobs"}},
      {"DetectionEvaluate", {"SSD", "remove it, and score the boxes that mini_run writes"}},
      {"AnnotatedData", {"SSD", kTrainDetector}},
      {"MultiBoxLoss", {"SSD", kTrainDetector}}};
  const auto found = kRefusals.find(type);
  if (found == kRefusals.end()) return;
  throw Error(
      {.code = Code::unknown_layer,
       .message = cat("minitrain does not run the ", type, " layer of ", found->second.owner),
       .help = found->second.instead});
}

std::string advice_for_foreign_type(const std::string& type) {
  constexpr std::pair<const char*, const char*> kOurs[] = {
      {"linear dense fullyconnected fc gemm", "InnerProduct"},
      {"conv conv1d conv2d conv3d", "Convolution"},
      {"convtranspose convtranspose1d convtranspose2d convtranspose3d conv2dtranspose deconv",
       "Deconvolution"},
      {"depthwiseconv2d separableconv2d", "Convolution with a group for each channel"},
      {"pool maxpool maxpool2d maxpooling maxpooling2d", "Pooling"},
      {"avgpool avgpool2d averagepool averagepooling averagepooling2d", "Pooling with pool: AVE"},
      {"adaptiveavgpool2d globalaveragepool globalaveragepooling2d",
       "Pooling with pool: AVE and global_pooling: true"},
      {"batchnorm1d batchnorm2d batchnorm3d batchnormalization",
       "BatchNorm, and then Scale with bias_term: true"},
      {"layernormalization", "LayerNorm"},
      {"rmsnorm", "LayerNorm with rms: true"},
      {"multiheadattention selfattention scaleddotproductattention",
       "Attention, between InnerProduct layers"},
      {"bmm", "MatMul"},
      {"instancenorm instancenorm2d instancenormalization",
       "GroupNorm with a group for each channel"},
      {"localresponsenorm", "LRN"},
      {"leakyrelu", "ReLU with a negative_slope"},
      {"silu", "Swish"},
      {"softplus", "BNLL"},
      {"abs", "AbsVal"},
      {"clamp hardtanh", "Clip"},
      {"dropout2d", "Dropout"},
      {"embedding", "Embed"},
      {"add sum mul multiply maximum", "Eltwise"},
      {"cat concatenate", "Concat"},
      {"view", "Reshape"},
      {"chunk", "Slice"},
      {"identity", "Split"},
      {"upsampling upsampling2d interpolate", "Resize"},
      {"crossentropy crossentropyloss sparsecategoricalcrossentropy categoricalcrossentropy "
       "softmaxloss nllloss",
       "SoftmaxWithLoss, on raw scores"},
      {"bceloss bcewithlogitsloss binarycrossentropy", "SigmoidCrossEntropyLoss, on raw scores"},
      {"mse mseloss meansquarederror l2loss", "EuclideanLoss"},
      {"selu celu gru logsoftmax", ""}};
  std::string name = lower_case(type);
  std::erase(name, '_');
  if (name.starts_with("nn.")) name.erase(0, 3);
  for (const auto& [theirs, ours] : kOurs) {
    if (std::ranges::count(split(theirs, ' '), name) == 0) continue;
    return *ours == 0
               ? "minitrain has none like it: write it as a custom layer (docs/custom-layers.md)"
               : cat("use ", ours);
  }
  return "";
}

void refuse_unsupported_options(const Options& layer) {
  if (!layer.has("transform_param")) return;
  const Options transform = layer.child("transform_param");
  for (const char* field : {"resize_param", "distort_param", "expand_param", "emit_constraint"}) {
    if (!transform.has(field)) continue;
    transform.refuse(field, cat("minitrain does not run the ", field, " of SSD"),
                     "remove it, and resize or distort the images when you make the dataset");
  }
}

}  // namespace mini
