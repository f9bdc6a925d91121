// Options that a program sets.
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

TEST(Editing, BuildsWhatTheTextWouldGive) {
  Options conv = Options::layer("conv", "Convolution", {"x"}, {"y"});
  conv.set("convolution_param.num_output", 2).set("convolution_param.kernel_size", {3, 1});
  conv.set("convolution_param.bias_term", false).set("convolution_param.weight_filler.std", 0.5);
  conv.add("param.lr_mult", 2).add("param.name", "it's").set("phase", "TRAIN");
  EXPECT_EQ(Options::net().add("layer", conv).str(),
            Options::parse_net(
                "layer { name: 'conv' type: 'Convolution' bottom: 'x' top: 'y' phase: TRAIN "
                "param { lr_mult: 2 } param { name: \"it's\" } convolution_param { num_output: 2 "
                "kernel_size: [3, 1] bias_term: false weight_filler { std: 0.5 } } }")
                .str());
}

TEST(Editing, ChangesNeitherACopyNorTheBlockThatItCameFrom) {
  const Options net =
      Options::parse_net("layer { name: 'a' top: ['x', 'y'] relu_param { negative_slope: 1 } }");
  const std::string before = net.str();
  Options layer = net.children("layer")[0];
  const Options copy = layer.set("top", "z");
  layer.clear("relu_param.negative_slope").clear("elu_param.alpha");
  EXPECT_EQ(layer.str(), "name: \"a\"\ntop: \"z\"\nrelu_param {\n}\n");
  EXPECT_EQ(copy.child("relu_param").real("negative_slope"), 1);
  EXPECT_EQ(net.str(), before);
}

TEST(Editing, RefusesWhatDoesNotFitAndChangesNothing) {
  Options layer = Options::layer().set("pooling_param.stride", 2);
  const std::string before = layer.str();
  const auto refusal = [&](const char* path, const OptionValue& value) {
    const Error error = error_from([&] { layer.set(path, value); });
    return error.message + "; " + error.help;
  };
  EXPECT_EQ(refusal("pooling_param.strid", 1),
            "there is no option pooling_param.strid; did you mean stride?");
  EXPECT_EQ(refusal("name.first", 1), "there is no option name.first; name is not a block");
  EXPECT_EQ(
      refusal("pooling_param.pool", "MEAN"),
      "the value does not fit the option pooling_param.pool; give one of MAX, AVE, STOCHASTIC");
  for (const OptionValue& value :
       std::vector<OptionValue>{-1, 1.5, "2", {1, 2}, Options::layer()}) {
    EXPECT_EQ(refusal("pooling_param.stride", value),
              "the value does not fit the option pooling_param.stride; give one value of the type "
              "uint32");
  }
  EXPECT_EQ(layer.str(), before);
}

TEST(Editing, AnEditedLayerKeepsItsLine) {
  Options net = Options::parse_net(
      kInput + "\nlayer { type: 'Tile' bottom: 'x' top: 'y' tile_param { tiles: 2 } }",
      "my.prototxt");
  std::vector<Options> layers = net.children("layer");
  layers[1].set("tile_param.tiles", 0);
  net.set("layer", layers);
  EXPECT_EQ(error_from([&] { Net::build(net, {}); }).where.str(), "my.prototxt:3");
}

}  // namespace
}  // namespace mini
