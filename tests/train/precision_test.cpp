// Training in fp16, and within a limit on memory.
#include <gmock/gmock.h>

#include "core/api/seeded_net.h"
#include "core/base/files.h"
#include "core/base/halves.h"
#include "core/train/state_file.h"
#include "tests/support/datasets.h"
#include "tests/support/graphs.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

TEST(Fp16, EveryValueReturnsAndEveryMidpointGoesToTheEvenNeighbour) {
  for (uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const float value = bits_as<Fp16>(bits);
    const float next =
        bits == 0x7bff ? 65536.0F : float{bits_as<Fp16>(static_cast<uint16_t>(bits + 1))};
    ASSERT_EQ(Fp16(-value).bits, bits | 0x8000);
    ASSERT_EQ(Fp16((value + next) / 2).bits, bits + bits % 2);
    ASSERT_EQ(Fp16(std::nextafter((value + next) / 2, 0.0F)).bits, bits);
  }
  EXPECT_EQ(float{Fp16(0x1p-24F)}, 0x1p-24F);
  EXPECT_EQ(float{Fp16(1e30F)}, INFINITY);
  EXPECT_TRUE(is_nan(Fp16(NAN)));
}

class HalfPrecision : public OnEachDevice {
 protected:
  static Settings half(bool debug = false) {
    Settings s = settings(debug);
    s.precision = Precision::fp16;
    return s;
  }

  // The loss is so heavy, or so light, and the rate makes up for it.
  static void write_weighted_job(double weight, const std::string& lines) {
    write_job(cat("base_lr: ", 0.05 / weight, ' ', lines));
    replace_in("net.prototxt", "top: 'loss'", cat("top: 'loss' loss_weight: ", weight));
  }

  static float scale_in(const std::string& stem) {
    return StateFile::read(stem + ".solverstate").progress.loss_scale.value_or(LossScale{0}).value;
  }
};

INSTANTIATE_TEST_SUITE_P(, HalfPrecision, testing::Values(DeviceChoice::cpu, DeviceChoice::gpu),
                         [](const auto& test) {
                           return test.param == DeviceChoice::cpu ? "Cpu" : "Gpu";
                         });

TEST_P(HalfPrecision, AnOverflowLowersTheScaleAndLosesNoIteration) {
  for (const char* more : {"", "iter_size: 2 clip_gradients: 1e4"}) {
    write_weighted_job(4096, cat("max_iter: 6 snapshot: 3 ", more));
    train(settings());
    const Array exact = weights_in("run_iter_6.caffemodel");

    train(half());
    const Array found = weights_in("run_iter_6.caffemodel");
    EXPECT_LT(relative_difference(found, exact), 5e-3) << more;
    EXPECT_LT(scale_in("run_iter_6"), LossScale{}.value / 16);

    train(half(), "run_iter_3.solverstate");
    EXPECT_EQ(weights_in("run_iter_6.caffemodel"), found) << "resumed " << more;
    train(half(true));
    EXPECT_EQ(weights_in("run_iter_6.caffemodel"), found) << "in debug mode " << more;
  }
}

TEST_P(HalfPrecision, GradientsThatFp16WouldLoseStillTrainAndTheScaleGrows) {
  write_weighted_job(1e-7, cat("snapshot: 6 max_iter: 6"));
  train(settings());
  const Array exact = weights_in("run_iter_6.caffemodel");
  train(half());
  EXPECT_LT(relative_difference(weights_in("run_iter_6.caffemodel"), exact), 2e-2);

  write_weighted_job(1e-7, cat("max_iter: ", LossScale::kPatience + 1));
  train(half());
  EXPECT_EQ(scale_in(cat("run_iter_", LossScale::kPatience + 1)), 2 * LossScale{}.value);
}

// The root of a ReLU's zero has an infinite slope at any scale.
TEST_P(HalfPrecision, AGradientThatIsReallyNotFiniteIsAFaultOfItsLayer) {
  write_job(
      "max_iter: 3",
      "layer { name: 'bias' type: 'Bias' bottom: 'conv' top: 'conv' }"
      "layer { name: 'root' type: 'Power' bottom: 'conv' top: 'conv' power_param { power: 0.5 } }");
  for (const bool debug : {false, true}) {
    const Error error = error_from([&] { train(half(debug)); });
    EXPECT_EQ(std::tuple(error.code, error.layer, error.pass, error.iteration),
              std::tuple(Code::non_finite, "root", "backward", 0));
  }
}

TEST_P(HalfPrecision, AValueBeyondItsRangeIsNamedWithTheWayOut) {
  write_job(
      "max_iter: 3",
      "layer { name: 'loud' type: 'Power' bottom: 'conv' top: 'conv' power_param { shift: 1e5 } }");
  const Error error = error_from([&] { train(half()); });
  EXPECT_EQ(std::tuple(error.layer, error.message), std::tuple("loud", "conv holds inf"));
  EXPECT_THAT(error.help,
              testing::EndsWith("\nfp16 holds nothing above 65504; --precision bf16 does"));
}

MINI_ON_EACH_DEVICE(MemoryLimit);

std::string deep_net(int64_t side) {
  NetText net({8, 16, side, side});
  std::string y = net.convolve("x", 16, 3, "weight_filler { type: 'msra' }");
  for (int i = 0; i < 10; ++i) {
    const std::string a =
        net.add("ReLU", {net.normalise(net.convolve(y, 16, 3, "weight_filler { type: 'msra' }"))});
    const std::string z = net.normalise(
        net.convolve(net.add("Dropout", {a}), 16, 1, "weight_filler { type: 'msra' }"));
    y = net.add("ReLU", {net.add("Eltwise", {y, z})});
  }
  net.add("Reduction", {y}, "loss_weight: 1e-5");
  return "layer { name: 'x' type: 'DummyData' top: 'x' dummy_data_param { data_filler { type: "
         "'gaussian' } " +
         net.text.substr(net.text.find("shape {"));
}

// A GPU's workspace takes 64 MiB, so there the net is larger.
TEST_P(MemoryLimit, BackwardComputesValuesAgainToFitAndEndsWithTheSameBits) {
  write_file("net.prototxt", deep_net(on_gpu() ? 256 : 32));
  write_solver("max_iter: 2");
  const auto run_within = [&](double share) {
    const double whole = on_gpu() ? 1.4 : 1.4 / 64;
    return shell(
        cat("mini_train --solver solver.prototxt --memory-limit ", share * whole, flags()));
  };

  EXPECT_THAT(run_within(2).err, testing::Not(HasSubstr("again")));
  const Array roomy = weights_in("run_iter_2.caffemodel");
  const Outcome tight = run_within(0.7);
  ASSERT_EQ(tight.status, 0) << tight.err;
  EXPECT_THAT(tight.err,
              testing::ContainsRegex("; to fit, backward runs [0-9]+ steps of forward again\n"));
  EXPECT_EQ(weights_in("run_iter_2.caffemodel"), roomy);
  EXPECT_THAT(run_within(0.05).error(),
              testing::StartsWith("error[out-of-memory]: the train net needs "));
}

}  // namespace
}  // namespace mini
