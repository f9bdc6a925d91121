// What kernels take from base: random numbers, the fault record and bf16.
#include <cmath>

#include "core/base/fault.h"
#include "core/base/random.h"
#include "core/tensor/view.h"
#include "tests/support/support.h"

namespace mini {
namespace {

TEST(Bf16, RoundsTiesToEvenAndKeepsNan) {
  EXPECT_EQ(static_cast<float>(Bf16(257.0F)), 256);
  EXPECT_EQ(static_cast<float>(Bf16(259.0F)), 260);
  EXPECT_EQ(static_cast<float>(Bf16(-INFINITY)), -INFINITY);
  EXPECT_TRUE(is_nan(Bf16(bits_as<float>(0x7f800001U))));
}

TEST(FaultRecord, KeepsTheValueOfTheEarliestElementOfTheEarliestStep) {
  BadValue bad;
  bad.report(9, 0, 0.0F);
  bad.report(4, kMaxElements - 1, 1e-3F);
  bad.report(4, int64_t{1} << 35, -33.5F);
  bad.report(5, 1, 1e-20F);
  EXPECT_EQ(std::tuple(bad.step(), bad.index(), bad.value()),
            std::tuple(4, int64_t{1} << 35, -33.5F));
}

TEST(Random, DrawsHaveTheRightMomentsAndForksAreUnrelated) {
  constexpr int kDraws = 100000;
  const Random a = Random{1}.fork("conv1");
  const Random b = Random{1}.fork("conv2");
  double uniform = 0;
  double squares = 0;
  double products = 0;
  for (int i = 0; i < kDraws; ++i) {
    uniform += a.uniform(i);
    squares += a.normal(i) * a.normal(i);
    products += a.normal(i) * b.normal(i);
  }
  EXPECT_NEAR(uniform / kDraws, 0.5, 0.004);  // each bound is four standard errors
  EXPECT_NEAR(squares / kDraws, 1, 0.018);
  EXPECT_NEAR(products / kDraws, 0, 0.013);
}

}  // namespace
}  // namespace mini
