// Holds every built-in layer to the same checks, on the examples that it registers.
#include <cstdlib>
#include <set>

#include "core/api/layer_check.h"
#include "core/base/files.h"
#include "tests/support/datasets.h"
#include "tests/support/manual.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"
#include "tests/support/whole_net.h"
#include "tools/convert/converters.h"

namespace mini {
namespace {

// The examples, and after them those that need the files of write_sources().
std::vector<LayerCase> all_cases() {
  std::vector<LayerCase> cases;
  for (const auto& [name, type] : layer_types()) {
    for (const LayerType::Example& example : type.examples) {
      if (type.built_in) cases.push_back({example, name});
    }
  }
  const auto add = [&](const char* type, const LayerType::Example& example) {
    cases.push_back({example, type});
  };
  add("Data", {"data_param { source: 'lmdb' batch_size: 3 } transform_param { crop_size: 5 mirror: "
               "true mean_value: 9 }",
               {},
               2});
  add("Data", {"data_param { source: 'lmdb' label_source: 'masks' batch_size: 2 } transform_param "
               "{ crop_size: 6 pad: 1 }",
               {},
               2});
  add("HDF5Data", {"hdf5_data_param { source: 'hdf5.txt' batch_size: 3 shuffle: true }", {}});
  add("ImageData",
      {"image_data_param { source: 'images.txt' batch_size: 2 new_height: 3 new_width: 5 }",
       {},
       2});
  add("TokenData",
      {"token_data_param { source: 'text/train.tokens' batch_size: 2 window: 4 }", {}, 2});
  add("InfogainLoss", {"infogain_loss_param { source: 'gains' }", {{3, 2}, {3}}});
  return cases;
}

void write_sources() {
  write_lmdb("lmdb", 5, [](int i) { return banded_image(i, {3, 8, 7}); });
  write_lmdb("masks", 5, [](int /*i*/) { return Record{Array::zeros({1, 8, 7})}; });
  write_hdf5("rows.h5", {{"y0", {{4, 2}, {1, 2, 3, 4, 5, 6, 7, 8}}}});
  write_file("hdf5.txt", "rows.h5\n");
  write_file("a.png", png_bytes(1, 2, 2, {0, 50, 100, 150}));
  write_file("images.txt", "a.png 1\n");
  write_file("text.txt", "A short text, for the data layer to read.");
  tokenize_texts({.files = {"text.txt"}, .folder = "text", .tokenizer = "bytes"});
  // A BlobProto of the shape [2, 2], with four floats that are near 0.75 and 3.
  write_file("gains", "\x3A\x04\x0A\x02\x02\x02\x2A\x10????@@@@@@@@????");
}

TEST(Registry, EveryLayerHasADescriptionAndAnExample) {
  std::set<std::string> covered;
  for (const LayerCase& c : all_cases()) covered.insert(c.type);
  for (const auto& [name, type] : layer_types()) {
    if (!type.built_in) continue;
    EXPECT_NE(type.description, "") << name << " needs a .doc()";
    EXPECT_TRUE(covered.contains(name)) << name << " needs an .example()";
  }
}

using Manual = InFolder;

TEST_F(Manual, HasTheEntriesThatTheRegistryGives) {
  write_sources();
  const std::string path = installed("share/minitrain/docs/layers.md");
  const std::string page = read_file(path, "manual");
  const size_t start = page.find("-->\n");
  ASSERT_NE(start, std::string::npos);
  const std::string current = page.substr(0, start + 4) + layer_entries(all_cases());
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
  for (const LayerCase& c : all_cases()) EXPECT_EQ(check_net(c.net(), on_gpu()), "") << c.net();
}

TEST_P(Layers, PassTheAudit) {
  write_sources();
  for (const LayerCase& c : all_cases()) {
    EXPECT_EQ(check_layer(cat("type: '", c.type, "' ", c.options), c.bottoms, {c.tops, on_gpu()}),
              "")
        << c.net();
  }
}

TEST_P(Layers, GiveTheSameBitsInDebugAndRelease) {
  write_sources();
  for (const LayerCase& c : all_cases()) {
    SeededNet release(c.net(), settings());
    const Arrays eager = release.run();
    EXPECT_EQ(release.run(), eager) << "replayed: " << c.net();
    EXPECT_EQ(SeededNet(c.net(), settings(true)).run(), eager) << c.net();
  }
}

// A shuffle of one group changes nothing but the layout, and in a run of 16 bits the type.
std::string behind_a_shuffle(const LayerCase& c) {
  std::string net = c.net();
  if (c.bottoms.empty() || c.bottoms[0].rank() < 3) return net;
  const std::string port = "bottom: 'x0'";
  net.replace(net.find(port), port.size(), "bottom: 'moved'");
  return net.insert(net.find("layer { name: 'it'"),
                    "layer { name: 'move' type: 'ShuffleChannel' bottom: 'x0' top: 'moved' } ");
}

TEST_P(Layers, GiveTheSameResultsFromChannelsLast) {
  write_sources();
  for (const LayerCase& c : all_cases()) {
    const std::string net = behind_a_shuffle(c);
    if (net == c.net()) continue;
    SeededNet plain(c.net(), settings(true));
    SeededNet moved(net, settings(true));
    moved.inputs = plain.inputs;
    const Arrays results = moved.run();
    for (const auto& [name, array] : plain.run())
      EXPECT_LT(relative_difference(results.at(name), array), 1e-5) << name << " of " << net;
  }
}

// On inputs that bf16 holds exactly, so that no maximum or ReLU flips.
TEST_P(Layers, StayCloseInLowerPrecision) {
  write_sources();
  for (const LayerCase& c : all_cases()) {
    const auto run_in = [&](Precision precision) {
      SeededNet seeded(
          behind_a_shuffle(c),
          {.device = GetParam(), .debug = true, .precision = precision, .tune = false, .seed = 0});
      for (auto& input : seeded.inputs) {
        for (float& x : input.second.values) x = Bf16(x);
      }
      return seeded.run();
    };
    const Arrays exact = run_in(Precision::fp32);
    for (const auto& [precision, tolerance] :
         {std::pair(Precision::tf32, 5e-3), std::pair(Precision::bf16, 3e-2),
          std::pair(Precision::fp16, 5e-3)}) {
      if (precision == Precision::tf32 && !on_gpu()) continue;  // where it is fp32
      for (const auto& [name, array] : run_in(precision)) {
        EXPECT_LT(relative_difference(array, exact.at(name)), tolerance)
            << name << " in " << name_of(precision) << " of " << c.net();
      }
    }
  }
}

// The scores differ in bf16, and their probabilities would not.
TEST_P(Layers, DoNotRoundProbabilitiesBeforeRankingThem) {
  SeededNet seeded(
      "layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [1, 2, 1, 2] } } } "
      "layer { name: 'p' type: 'Softmax' bottom: 'x' top: 'p' } "
      "layer { name: 'y' type: 'ArgMax' bottom: 'p' top: 'y' argmax_param { axis: 1 } }",
      {.device = GetParam(), .precision = Precision::bf16});
  seeded.inputs.at("x").values = {0.001F, 0, 0, 0.001F};
  EXPECT_EQ(seeded.run().at("y").values, (std::vector<float>{0, 1}));
}

TEST(ArgMax, RefusesPlacesThatItsTopWouldRound) {
  const auto net = [](int64_t values, const char* options) {
    net_from(net_around(cat("type: 'ArgMax' argmax_param { ", options, " }"), {{1, values}}));
  };
  net(1 << 24, "axis: 1");
  net((1 << 24) + 1, "axis: 1 out_max_val: true");
  EXPECT_EQ(error_text([&] { net((1 << 24) + 1, "axis: 1"); }),
            "error[size-overflow]: the layer ranks 16777217 values, and a float holds an index "
            "exactly only up to 2^24\n"
            "  layer    it (ArgMax), net.prototxt:1\n"
            "  help     set an axis, or reshape the bottom into shorter rows\n");
}

TEST_P(Layers, TakeTheLastIndexAndRefuseAnyOtherNumber) {
  write_sources();
  // For each of a type's cases in turn: the bottom that holds labels or indices, and their limit.
  const std::map<std::string, std::vector<std::pair<int, float>>> limits = {
      {"Accuracy", {{1, 4}}},
      {"BatchReindex", {{1, 3}, {1, 4}}},
      {"ContrastiveLoss", {{2, 2}}},
      {"DiceLoss", {{1, 3}, {1, 19}}},
      {"Mix", {{1, 4}, {1, 3}}},
      {"Embed", {{0, 5}, {0, 3}}},
      {"HingeLoss", {{1, 3}, {1, 19}}},
      {"InfogainLoss", {{1, 4}, {1, 19}, {1, 2}}},
      {"MultinomialLogisticLoss", {{1, 3}}},
      {"SoftmaxWithLoss", {{1, 5}, {1, 3}, {1, 4}, {1, 43}, {1, 4}, {1, 3}}}};
  std::map<std::string, std::vector<std::pair<int, float>>> declared;
  for (const LayerCase& c : all_cases()) {
    for (const bool debug : {false, true}) {
      SeededNet seeded(c.net(), settings(debug));
      const Node& node = seeded.model.net().nodes.back();
      for (int i = 0; i < std::ssize(node.bottoms); ++i) {
        const std::vector<Contract>& contracts = node.bottoms[i].contracts;
        if (contracts.empty() || !contracts[0].domain.whole || contracts[0].domain.row > 0)
          continue;
        const float limit = contracts[0].domain.high;
        if (!debug) declared[c.type].emplace_back(i, limit);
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
  for (const auto& [type, expected] : limits) EXPECT_EQ(declared[type], expected) << type;
}

}  // namespace
}  // namespace mini
