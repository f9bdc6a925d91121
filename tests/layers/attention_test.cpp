#include <gmock/gmock.h>
#include <mini.h>

#include <numeric>

#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Attention);

struct Case {
  int64_t heads, groups, size, queries, keys;
  bool causal, masked, rotary;

  std::string layer() const {
    return cat("type: 'Attention' attention_param { heads: ", heads, " kv_heads: ", groups,
               causal ? " causal: true" : "", rotary ? " rotary_base: 50" : "", " }");
  }

  // Element d of a head, turned by its position if that is asked for.
  double element(const Array& x, int64_t sample, int64_t token, int64_t head, int64_t d,
                 bool turns) const {
    const float* own = &x.values[(sample * x.shape[1] + token) * x.shape[2] + head * size];
    if (!turns) return own[d];
    const int64_t half = size / 2;
    const double angle = static_cast<double>(token) *
                         std::pow(50.0, -static_cast<double>(d % half) / static_cast<double>(half));
    return own[d] * std::cos(angle) + (d < half ? -own[d + half] : own[d - half]) * std::sin(angle);
  }

  Array by_definition(const std::vector<Array>& in) const {
    Array out = Array::zeros(in[0].shape);
    for (int64_t row = 0; row < out.shape.count() / size; ++row) {
      const int64_t sample = row / heads / queries;
      const int64_t token = row / heads % queries;
      const int64_t group = row % heads / (heads / groups);
      std::vector<double> sums(size);
      double total = 0;
      for (int64_t key = 0; key < (causal ? token + 1 : keys); ++key) {
        if (masked && in[3].values[sample * keys + key] == 0) continue;
        double score = 0;
        for (int64_t d = 0; d < size; ++d)
          score += element(in[0], sample, token, row % heads, d, rotary) *
                   element(in[1], sample, key, group, d, rotary);
        const double weight = std::exp(score / std::sqrt(static_cast<double>(size)));
        total += weight;
        for (int64_t d = 0; d < size; ++d)
          sums[d] += weight * element(in[2], sample, key, group, d, false);
      }
      for (int64_t d = 0; d < size && total > 0; ++d)
        out.values[row * size + d] = static_cast<float>(sums[d] / total);
    }
    return out;
  }
};

TEST_P(Attention, FollowsItsDefinitionAcrossTiles) {
  for (int seed = 0; seed < 16; ++seed) {
    const Random random = Random{}.fork(seed);
    const int64_t groups = 1 + random.below(0, 2);
    const int64_t queries = 1 + random.below(1, seed < 4 ? 140 : 20);
    const bool causal = seed % 2 == 0;
    const Case c{
        groups * (1 + random.below(2, 3)),          groups, seed % 3 == 0 ? 16 : 6, queries,
        causal ? queries : 1 + random.below(3, 30), causal, seed % 4 > 1,           seed % 5 < 2};
    const Shape of_keys = {2, c.keys, groups * c.size};
    std::vector<Shape> shapes = {{2, queries, c.heads * c.size}, of_keys, of_keys};
    if (c.masked) shapes.push_back({2, c.keys});
    SeededNet seeded(net_around(c.layer(), shapes), settings());
    std::vector<Array> bottoms;
    for (const auto& input : seeded.inputs) bottoms.push_back(input.second);
    EXPECT_THAT(seeded.run().at("y0").values,
                testing::Pointwise(testing::FloatNear(2e-4), c.by_definition(bottoms).values))
        << c.layer();
  }
}

// On a GPU these are the library's, but for the last two.
TEST_P(Attention, SixteenBitsGiveWhatSinglePrecisionDoes) {
  const std::vector<Case> cases = {
      {4, 4, 64, 197, 197, false, false, false}, {4, 2, 16, 130, 130, true, false, true},
      {2, 1, 8, 5, 21, false, true, false},      {2, 2, 32, 64, 128, false, true, true},
      {1, 1, 12, 9, 9, false, false, false},     {2, 2, 8, 9, 9, true, true, false}};
  for (size_t i = 0; i < cases.size(); ++i) {
    const Case& c = cases[i];
    const Shape of_keys = {2, c.keys, c.groups * c.size};
    std::vector<Shape> shapes = {{2, c.queries, c.heads * c.size}, of_keys, of_keys};
    if (i < 2) shapes = {{2, c.queries, (c.heads + 2 * c.groups) * c.size}};
    if (c.masked) shapes.push_back({2, c.keys});
    const std::string net = net_around(c.layer(), shapes);
    const Arrays exact = SeededNet(net, {.device = DeviceChoice::cpu}).run();
    Settings narrow = settings(true);
    narrow.precision = i % 2 == 0 ? Precision::bf16 : Precision::fp16;
    const Arrays found = SeededNet(net, narrow).run();
    for (const auto& [name, array] : exact)
      EXPECT_LT(relative_difference(found.at(name), array), 0.02) << name << " of " << c.layer();
  }
}

// The result is linear in the values, so their gradient gives it back if both ways drop the same.
TEST_P(Attention, BackwardDropsWhatForwardDid) {
  const Shape shape = {2, 64, 32};
  Settings narrow = settings();
  narrow.precision = Precision::fp16;
  const auto net = [&](const char* ratio) {
    return net_around(
        cat("type: 'Attention' attention_param { heads: 2 dropout_ratio: ", ratio, " }"),
        {shape, shape, shape});
  };
  SeededNet seeded(net("0.5"), narrow);
  const Arrays found = seeded.run();
  const std::vector<float>& values = seeded.inputs.at("x2").values;
  EXPECT_NEAR(
      std::inner_product(values.begin(), values.end(), found.at("x2.diff").values.begin(), 0.0),
      seeded.objective(found), 0.05);
  EXPECT_GT(relative_difference(found.at("y0"), SeededNet(net("0"), narrow).run().at("y0")), 0.3);
  EXPECT_EQ(seeded.run(), found);
}

TEST_P(Attention, TakesMemoryInProportionToTheTokens) {
  const auto peak = [](int64_t tokens) {
    SeededNet seeded(
        net_around("type: 'Attention' attention_param { heads: 1 }", {{1, tokens, 12}}),
        settings());
    seeded.run();
    return seeded.model.device_state().device().peak_bytes();
  };
  EXPECT_LT(peak(2048) - peak(1024), 4 << 20);  // one matrix of scores would add 12 MiB
}

TEST_P(Attention, ARowThatIsWhollyMaskedIsNamed) {
  const auto text = [](const std::vector<float>& mask) {
    return error_text([&] {
      forward("type: 'Attention' attention_param { heads: 1 }",
              {Array::zeros({2, 3, 6}), {{2, 3}, mask}}, settings());
    });
  };
  EXPECT_EQ(text({0, 0, 1, 1, 0, 0}), "");
  EXPECT_EQ(
      text({1, 1, 0, 0, 0, 0}),
      "error[value-out-of-range]: all 3 positions of this row are masked, so there is nothing to "
      "attend to\n"
      "  layer    it (Attention), net.prototxt:1\n"
      "  blob     x1[1, 0], train iteration 0\n"
      "  help     a mask has a 1 for each token and a 0 for padding, and each row needs a token\n");
  EXPECT_THAT(text({1, 1, -10000, 1, 1, 1}), testing::HasSubstr("a mask holds -10000\n"));
}

TEST_P(Attention, ASequenceLongerThanItsPositionsIsRefusedWithItsBatch) {
  Network net(
      Options::parse_net(
          "input: 'ids' input_shape { dim: [1, 2] } layer { name: 'places' type: 'Embed' "
          "bottom: 'ids' top: 'y' embed_param { input_dim: 4 num_output: 1 positions: true } }"),
      {}, settings());
  net.write("places.weight", {{4, 1}, {5, 6, 7, 8}});
  EXPECT_EQ(net.forward({{"ids", Array::zeros({1, 4})}}).at("y"), (Array{{1, 4, 1}, {5, 6, 7, 8}}));
  EXPECT_EQ(error_text([&] {
              net.forward({{"ids", Array::zeros({2, 5})}});
            }),
            "error[shape-mismatch]: the sequence has 5 tokens, and position 4 is beyond the table\n"
            "  layer    places (Embed), net:1\n"
            "  blob     ids[0, 4], test iteration 1\n"
            "  because  the layer has input_dim: 4\n"
            "  help     give at most 4 tokens at once, or train with a larger input_dim\n");
}

TEST(Transformer, ResidualsAreAddedByTheProducts) {
  const Net net = net_from(
      "input: 'x' input_shape { dim: [4, 8, 16] } "
      "layer { name: 'norm' type: 'LayerNorm' bottom: 'x' top: 'a' } "
      "layer { name: 'up' type: 'InnerProduct' bottom: 'a' top: 'b' inner_product_param { "
      "num_output: 16 axis: 2 } } "
      "layer { name: 'sum' type: 'Eltwise' bottom: 'a' bottom: 'b' top: 'c' }");
  const Plan plan = plan_from(net);
  EXPECT_THAT(plan.str(), testing::HasSubstr("up+sum forward"));
}

}  // namespace
}  // namespace mini
