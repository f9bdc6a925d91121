// Shapes, formats and checked views.
#include <cmath>

#include "core/base/random.h"
#include "core/tensor/view.h"
#include "tests/support/support.h"

namespace mini {
namespace {

struct Views : testing::Test {
  Tensor tensor(const Format& format) {
    return {data.data(), format, DeviceKind::cpu, {&miss.word, Miss::tag(7, 2)}};
  }

  std::vector<float> data = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  Miss miss;
};

TEST_F(Views, ReadTheLastElementAndMissTheNext) {
  const View<const float, 2> view = tensor({{3, 4}});
  EXPECT_EQ(view(2, 3), 11);
  EXPECT_EQ(miss.word, kNoFault);
  EXPECT_EQ(view(1, 4), 0);  // inside the buffer, but not inside its axis
  EXPECT_EQ(std::tuple(miss.step(), miss.argument(), miss.axis(), miss.index()),
            std::tuple(7, 2, 1, 4));
}

TEST_F(Views, DropAWriteThatMisses) {
  const std::vector<float> before = data;
  View<float, 1>(tensor({{12}}))(-1) = 99;
  EXPECT_EQ(data, before);
  EXPECT_EQ(miss.index(), -1);
}

TEST_F(Views, MissOnAnIndexThatIsNoNumber) {
  for (const float index : {NAN, INFINITY, -INFINITY, 1e30F}) {
    miss = {};
    EXPECT_EQ((View<const float, 1>(tensor({{12}}))(index)), 0);
    EXPECT_NE(miss.word, kNoFault) << index;
  }
}

TEST_F(Views, MissAPackThatHangsOverTheEnd) {
  const View<const float, 2> view = tensor({{2, 6}});
  EXPECT_EQ(view.load<4>(1, 2)[3], 11);
  EXPECT_EQ(miss.word, kNoFault);
  EXPECT_EQ(view.load<4>(0, 3)[0], 0);
  EXPECT_EQ(miss.index(), 3);
}

TEST_F(Views, Of32BitsCheckTooAndRefuseALargeTensor) {
  const View32<const float, 2> view = tensor({{3, 4}});
  EXPECT_EQ(view.load_if<4>(false, 3, 0)[0], 0);
  EXPECT_EQ(view(2, 3), 11);
  EXPECT_EQ(miss.word, kNoFault);
  EXPECT_EQ(view(-1, 0), 0);
  EXPECT_EQ(std::tuple(miss.step(), miss.argument()), std::tuple(7, 2));
  EXPECT_EQ(error_from([&] { View32<const float, 1>{tensor({{int64_t{1} << 31}})}; }).code,
            Code::size_overflow);
}

TEST_F(Views, SeeChannelsLastInCaffesOrder) {
  const View<const float, 4> view = tensor({{1, 3, 2, 2}, Type::f32, Layout::channels_last});
  EXPECT_EQ(view(0, 2, 1, 0), 8);
}

TEST_F(Views, RefuseAnotherType) {
  EXPECT_EQ(error_text([&] { View<const Bf16, 1>{tensor({{12}})}; }),
            "error[layer-invalid]: a tensor of f32[12] is used as bf16\n"
            "  help     use the element type that the layer's set-up declares\n");
}

TEST(Shape, CountSaturates) { EXPECT_EQ((Shape{1 << 30, 1 << 30, 1 << 30}.count()), INT64_MAX); }

TEST(Format, EncodingKeepsEveryElementAndItsIndex) {
  for (int seed = 0; seed < 50; ++seed) {
    const Random random = Random{}.fork(seed);
    std::vector<int64_t> dims(random.below(0, 6));
    for (int i = 0; i < std::ssize(dims); ++i) dims[i] = 1 + random.below(1 + i, 3);
    const Format format{Shape(dims), seed % 2 == 0 ? Type::f32 : Type::bf16, Layout::channels_last};
    Array array = Array::zeros(format.shape);
    for (int i = 0; i < format.shape.count(); ++i) array.values[i] = static_cast<float>(i);
    const std::vector<std::byte> bytes = encode(array, format);
    ASSERT_EQ(decode(bytes, format), array);
    const Array stored = decode(bytes, {format.shape, format.type});
    for (int i = 0; i < format.shape.count(); ++i) {
      ASSERT_EQ(format.index_at(i),
                Format{format.shape}.index_at(static_cast<int64_t>(stored.values[i])));
    }
  }
}

}  // namespace
}  // namespace mini
