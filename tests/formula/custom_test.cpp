// Custom layers that compute with terms. No GPU compiler sees this file.
#include <gmock/gmock.h>
#include <mini.h>

#include "core/api/seeded_net.h"
#include "tests/support/datasets.h"
#include "tests/support/graphs.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

enum class Mistake : uint8_t { none, slope, floats, undeclared, silent, overwrites };

struct Doubled {
  MINI_KERNEL float operator()(float x) const { return 2 * x; }
};

template <Mistake Made>
class Silu : public Layer {
  void setup(mini::Setup& s) override {
    const Port x = s.bottom(0).any_type().any_layout();
    s.top(0, x.shape()).any_type().any_layout();
    if (Made != Mistake::undeclared) s.formulas();
  }

  void forward(mini::Run& r) const override {
    if (Made == Mistake::floats) return r.map(r.top(0), Doubled{}, r.bottom(0));
    if (Made == Mistake::overwrites) return r.write(r.bottom(0), 0);
    if (Made != Mistake::silent)
      r.map(
          r.top(0), [](Term x) { return x * sigmoid(x); }, r.bottom(0));
  }

  void backward(mini::Run& r) const override {
    const auto slope = [](Term dy, Term x) {
      return dy * sigmoid(x) * (Made == Mistake::slope ? 1 : 1 + x * (1 - sigmoid(x)));
    };
    r.map(r.bottom_diff(0), slope, r.top_diff(0), r.bottom(0));
  }
};

MINI_REGISTER_LAYER("TermSilu", Silu<Mistake::none>);
MINI_REGISTER_LAYER("TermSlope", Silu<Mistake::slope>);
MINI_REGISTER_LAYER("TermFloats", Silu<Mistake::floats>);
MINI_REGISTER_LAYER("TermUndeclared", Silu<Mistake::undeclared>);
MINI_REGISTER_LAYER("TermSilent", Silu<Mistake::silent>);
MINI_REGISTER_LAYER("TermOverwrites", Silu<Mistake::overwrites>);

MINI_ON_EACH_DEVICE(CustomTerms);

TEST_P(CustomTerms, FuseLikeTheBuiltInLayerAndComputeTheSame) {
  const auto net_with = [](const char* type) {
    NetText net({2, 8, 6, 6});
    net.text +=
        cat("layer { name: 'it' type: '", type, "' top: 'y' bottom: '", net.normalise("x"), "' }");
    net.convolve("y", 8, 3, "group: 8");
    return net.text;
  };
  SeededNet custom(net_with("TermSilu"), settings());
  SeededNet built_in(net_with("Swish"), settings());
  const Arrays expected = built_in.run();
  for (const auto& [name, array] : custom.run())
    EXPECT_LT(relative_difference(array, expected.at(name)), 1e-5) << name;

  const Plan& plan = custom.model.runner().plan();
  EXPECT_FALSE(plan.has_custom_steps());
  EXPECT_EQ(plan.steps.size(), built_in.model.runner().plan().steps.size());
}

TEST_P(CustomTerms, AreAuditedAlthoughTheyAreFused) {
  EXPECT_EQ(check_layer("type: 'TermSilu'", {{3, 8, 2, 2}}, {1, on_gpu()}), "");
  EXPECT_THAT(check_layer("type: 'TermSlope'", {{3, 8, 2, 2}}, {1, on_gpu()}),
              testing::StartsWith("warning[wrong-gradient]"));

  write_job("max_iter: 2", "layer { name: 'custom' type: 'TermSlope' bottom: 'conv' top: 'conv' }");
  testing::internal::CaptureStderr();
  train(settings(true));
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::ContainsRegex("warning.wrong-gradient.*\n  layer    custom "));
}

TEST_P(CustomTerms, EachMisuseIsNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"TermFloats", "the layer declares formulas(), and then asks for something else than terms"},
      {"TermUndeclared", "the layer makes a Term where none is recorded"},
      {"TermSilent", "the layer left top(0) unwritten"},
      {"TermOverwrites", "the layer writes bottom(0), which it may only read"}};
  for (const auto& one : cases) {
    const Error error = error_from([&] {
      forward(cat("type: '", one.first, '\''), {{{2}, {1, 2}}}, settings());
    });
    EXPECT_EQ(std::tuple(error.layer, error.message), std::tuple("it", one.second));
  }
}

}  // namespace
}  // namespace mini
