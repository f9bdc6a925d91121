// mini_import. tests/peers has ONNX's own cases, PyTorch's exports, and the way back from ours.
#include "core/import/import.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <numeric>

#include "core/api/embedding.h"
#include "core/base/files.h"
#include "core/export/onnx_graph.h"
#include "core/import/reader.h"
#include "tests/support/datasets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using Import = InFolder;
using testing::HasSubstr;

// From the input x to the output y, in net.onnx.
class Builder {
 public:
  explicit Builder(const std::vector<onnx::Axis>& axes) { graph_.input("x", axes); }

  onnx::Name op(const std::string& type, const std::vector<onnx::Name>& inputs,
                const OnnxWriter::Attributes& attributes = {}) {
    graph_.enter(lower_case(type));
    return graph_.node(type, inputs, attributes, 1)[0];
  }
  onnx::Name list(const Integers& values) { return graph_.constant({std::ssize(values)}, values); }
  onnx::Name number(float value) { return graph_.constant(Array{{}, {value}}); }
  onnx::Name weights(const Shape& shape) { return graph_.constant(counting(shape)); }

  void write(const onnx::Name& last) {
    graph_.rename(last, "y");
    graph_.output("y", {});
    graph_.write("net.onnx", "net", "", "");
  }

  static Array counting(const Shape& shape) {
    Array array = Array::zeros(shape);
    std::iota(array.values.begin(), array.values.end(), 0.0F);
    return array;
  }

 private:
  onnx::Graph graph_{{"x", "y"}};
};

std::string types_of(const ImportedNet& net) {
  std::vector<std::string> types;
  for (const ImportedLayer& layer : net.layers) types.push_back(layer.type);
  return join(types, " ");
}

Array run_imported(const ImportedNet& net, const Array& x) {
  write_file("weights.safetensors", net.safetensors());
  return Network(Options::parse_net(net.prototxt()), {"weights.safetensors"},
                 {.device = DeviceChoice::cpu})
      .forward({{"x", x}})
      .at("y");
}

TEST_F(Import, RandomChainsOfMovesGiveWhatTheyDoToAConstant) {
  for (int seed = 0; seed < 150; ++seed) {
    const Random random = Random{}.fork(seed);
    const Array x = Builder::counting({2, 3, 4, 6});
    Given expected = Given::constant(x.shape, {x.values.begin(), x.values.end()});
    Builder b({2, 3, 4, 6});
    onnx::Name y = "x";
    for (int64_t draw = 0; draw < 20; draw += 5) {
      const int axis = static_cast<int>(random.below(draw, expected.rank()));
      const int64_t size = expected.dim(axis);
      const int64_t first = random.below(draw + 1, size);
      const int64_t step = std::array{1, 1, 2, -1}[random.below(draw + 2, 4)];
      Integers order = axes_from(0, expected.rank());
      std::swap(order[axis], order[random.below(draw + 3, expected.rank())]);
      const Shape halved = Shape{2, expected.count() / 2 / size, size};
      const int64_t kind = random.below(draw + 4, 4);
      if (kind == 0) {
        y = b.op("Slice",
                 {y, b.list({first}), b.list({1000 * step}), b.list({axis}), b.list({step})});
        expected =
            expected.sliced(axis, first, step < 0 ? first + 1 : ceil_div(size - first, step), step);
      } else if (kind == 1 && halved.count() == expected.count()) {
        y = b.op("Reshape", {y, b.list(halved.dims())});
        expected = expected.reshaped(halved);
      } else if (kind == 2 && size == 1) {
        y = b.op("Expand", {y, b.list(expected.shape.with(axis, 3).dims())});
        expected = expected.expanded(expected.shape.with(axis, 3));
      } else {
        y = b.op("Transpose", {y}, {{"perm", order}});
        expected = expected.transposed(order);
      }
    }
    b.write(y);
    const ImportedNet net = ImportedNet::from("net.onnx", {});
    const Integers values = expected.integers();
    EXPECT_EQ(run_imported(net, x), (Array{expected.shape, {values.begin(), values.end()}}))
        << net.prototxt();
  }
}

TEST_F(Import, WhatExportersSpellOutBecomesOurLayers) {
  Builder b({"batch", 5, 8});
  const auto mean = [&](const onnx::Name& x) {
    return b.op("ReduceMean", {x}, {{"axes", Integers{-1}}});
  };
  const auto centred = b.op("Sub", {"x", mean("x")});
  const auto deviation =
      b.op("Sqrt", {b.op("Add", {mean(b.op("Pow", {centred, b.number(2)})), b.number(1e-6F)})});
  const auto normal = b.op(
      "Add", {b.op("Mul", {b.op("Div", {centred, deviation}), b.weights({8})}), b.weights({8})});
  const auto all = b.op("Add", {b.weights({24}), b.op("MatMul", {normal, b.weights({8, 24})})});
  const auto heads = [&](int64_t part, const Integers& order) {
    const auto own = b.op("Slice", {all, b.list({8 * part}), b.list({8 * part + 8}), b.list({2})});
    return b.op("Transpose", {b.op("Reshape", {own, b.list({0, 0, 2, 4})})}, {{"perm", order}});
  };
  const auto scores =
      b.op("Div", {b.op("MatMul", {heads(0, {0, 2, 1, 3}), heads(1, {0, 2, 3, 1})}), b.number(2)});
  const auto mixed = b.op("MatMul", {b.op("Softmax", {scores}), heads(2, {0, 2, 1, 3})});
  const auto z = b.op("Reshape", {b.op("Transpose", {mixed}, {{"perm", Integers{0, 2, 1, 3}}}),
                                  b.op("Shape", {"x"})});
  const auto curve =
      b.op("Add", {b.op("Erf", {b.op("Div", {z, b.number(1.4142135F)})}), b.number(1)});
  const auto gelu = b.op("Mul", {b.op("Mul", {z, curve}), b.number(0.5F)});
  b.write(b.op("Mul", {b.op("Sigmoid", {gelu}), gelu}));
  const ImportedNet net = ImportedNet::from("net.onnx", {});
  EXPECT_EQ(types_of(net), "Input LayerNorm InnerProduct Attention GELU Swish");
  EXPECT_TRUE(net.has_free_batch);
}

TEST_F(Import, TheBatchIsFreeOnlyIfNothingDependsOnIt) {
  for (const onnx::Axis& batch : {onnx::Axis("batch"), onnx::Axis(1)}) {
    Builder flat({batch, 2, 3});
    flat.write(flat.op("Reshape", {"x", flat.list({batch.index() == 0 ? 1 : -1, 6})}));
    EXPECT_EQ(run_imported(ImportedNet::from("net.onnx", {}), Builder::counting({4, 2, 3})),
              Builder::counting({4, 6}));
  }
  Builder b({"batch", 2});
  const auto size =
      b.op("Cast", {b.op("Slice", {b.op("Shape", {"x"}), b.list({0}), b.list({1})})}, {{"to", 1}});
  b.write(b.op("Mul", {"x", size}));
  const ImportedNet net = ImportedNet::from("net.onnx", {{"x", {2, 2}}});
  EXPECT_EQ(run_imported(net, Builder::counting({2, 2})), (Array{{2, 2}, {0, 2, 4, 6}}));
  EXPECT_EQ(error_from([&] {
              run_imported(net, Builder::counting({3, 2}));
            }).code,
            Code::shape_mismatch);
}

TEST_F(Import, AllThatIsUnsupportedIsNamedAtOnceAndNothingIsWritten) {
  Builder b({1, 2, 6, 6});
  const auto pooled =
      b.op("MaxPool", {"x"}, {{"kernel_shape", Integers{2, 2}}, {"dilations", Integers{2, 2}}});
  b.op("Tan", {"x"});  // which no output needs
  b.write(b.op(
      "Sum", {b.op("Hardmax", {pooled}), b.op("Relu", {"x"}, {{"slope", 2}}), b.op("Sin", {"x"})}));
  const Outcome outcome = shell("mini_import net.onnx --out job");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_EQ(outcome.error(),
            "error[unknown-layer]: minitrain cannot import Hardmax, MaxPool, Relu, Sin\n"
            "  file     net.onnx\n"
            "  because  Hardmax (hardmax/Hardmax): minitrain has no layer for it\n"
            "           MaxPool (maxpool/MaxPool): it has three axes, or dilations\n"
            "           Relu (relu/Relu): its attribute slope is not supported\n"
            "           Sin (sin/Sin): minitrain has no layer for it\n"
            "  help     export the model without these parts; docs/import.md lists what can be "
            "imported\n");
  EXPECT_FALSE(std::filesystem::exists("job"));
}

TEST_F(Import, AnOutputThatNothingMakesIsNamedBesideAnUnsupportedOne) {
  onnx::Graph graph({"x", "y", "z"});
  graph.input("x", {1, 2});
  graph.enter("sin");
  graph.rename(graph.node("Sin", {"x"}, {}, 1)[0], "y");
  graph.output("y", {});
  graph.output("z", {});
  graph.write("net.onnx", "net", "", "");
  EXPECT_THAT(shell("mini_import net.onnx --out job").error(),
              HasSubstr("in net.onnx the tensor \"z\" is read before it is made\n"));
}

TEST_F(Import, AnOpenSizeIsAskedFor) {
  Builder b({"batch", 3, "height", "width"});
  b.write(b.op("Relu", {"x"}));
  EXPECT_EQ(shell("mini_import net.onnx --out job").error(),
            "error[usage]: the model leaves sizes of its input x open\n"
            "  help     give --shape x=1,3,N,N, with a size for any N\n");
  EXPECT_EQ(
      shell("mini_import net.onnx --out job --shape x=2,3,4,5 && cat job/deploy.prototxt").out,
      "name: \"net\"\n"
      "layer { name: \"x\" type: \"Input\" top: \"x\" input_param { shape { dim: [2, 3, 4, 5] } } "
      "}\n"
      "layer { name: \"relu\" type: \"ReLU\" bottom: \"x\" top: \"y\" }\n");
}

// A model whose output is two numbers of 16 bits, from offset 2 of another file.
void write_external(const std::string& location) {
  const auto field = [](int number, const std::string& bytes) {
    return cat(static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size()), bytes);
  };
  const auto entry = [&](const char* key, const std::string& value) {
    return field(13, field(1, key) + field(2, value));
  };
  const std::string tensor = "\x08\x02\x10\x0A\x70\x01" + field(8, "y") +
                             entry("location", location) + entry("offset", "2");
  write_file("model/net.onnx",
             field(7, field(5, tensor) + field(12, field(1, "y"))) + field(8, "\x10\x0D"));
}

TEST_F(Import, ExternalDataMustLieInTheModelsFolder) {
  const std::string halves("..\x00\x3C\x00\xC0", 6);
  write_file("model/parts/data", halves);
  write_file("secret", halves);
  write_external("parts/data");
  EXPECT_EQ(ImportedNet::from("model/net.onnx", {}).layers.at(0).weights.at(0),
            (Array{{2}, {1, -2}}));

  std::filesystem::create_symlink("../secret", "model/link");
  std::filesystem::create_directory_symlink("..", "model/up");
  for (const std::string& location :
       {std::string("../secret"), std::string("parts/../../secret"), std::string("link"),
        std::string("up/secret"), std::filesystem::absolute("secret").string()}) {
    write_external(location);
    EXPECT_EQ(error_from([] { ImportedNet::from("model/net.onnx", {}); }).message,
              cat("the tensor \"y\" of model/net.onnx is said to lie in ", location,
                  ", outside the model's folder"));
  }
  write_file("model/parts/data", halves.substr(0, 4));
  write_external("parts/data");
  EXPECT_THAT(error_from([] { ImportedNet::from("model/net.onnx", {}); }).message,
              HasSubstr("has 1 of its 2 elements"));
}

TEST_F(Import, FineTuningTakesThePreprocessingFromAFileOrFlagsOrElseAsks) {
  Builder b({"batch", 3, 8, 8});
  b.write(
      b.op("Softmax",
           {b.op("MatMul", {b.op("Flatten", {b.op("GlobalAveragePool",
                                                  {b.op("Conv", {"x", b.weights({3, 3, 1, 1})})})}),
                            b.weights({3, 10})})}));
  for (int i = 0; i < 20; ++i)
    write_file(cat("photos/", i % 2, '/', i, ".png"),
               png_bytes(1, 1, 1, {static_cast<uint8_t>(i)}));
  ASSERT_EQ(shell("mini_data folders photos data").status, 0);
  const auto log_of = [](const std::string& flags) {
    return shell("rm -rf job; mini_import net.onnx --out job --data data " + flags).err;
  };
  EXPECT_THAT(log_of(""),
              HasSubstr("error[usage]: nothing says how the model's images were prepared"));
  EXPECT_FALSE(std::filesystem::exists("job"));
  for (const char* flags : {"--mean 0.5 --std 0.25", "--mean 127.5 --std 63.75"})
    EXPECT_THAT(log_of(flags), testing::ContainsRegex("as RGB.*subtract .127.5.; divide by .63.7"));
  write_file("config.json",
             R"({"pretrained_cfg": {"mean": [0, 0, 1], "std": [1, 1, 1], "crop_pct": 0.95}})");
  EXPECT_THAT(log_of(""), testing::ContainsRegex("square of 0.95 times.*subtract .0, 0, 25[45]"));
  write_file("preprocessor_config.json",
             R"({"do_normalize": false, "do_rescale": false, "do_flip_channel_order": true})");
  EXPECT_THAT(
      log_of(""),
      testing::ContainsRegex(
          "as BGR.*resize to height 8.*divide by .1.\n.*matmul_new is a new head for 2 classes"));
  EXPECT_EQ(shell("cd photos && mini_check --solver ../job/solver.prototxt").error(), "");
}

TEST(ImportManual, ListsEachOperator) {
  const std::string page = read_file(installed("share/minitrain/docs/import.md"), "manual");
  for (const std::string& type : imported_operators())
    EXPECT_THAT(page, testing::ContainsRegex("[ \n]" + type + "[ ,.\n]"));
}

}  // namespace
}  // namespace mini
