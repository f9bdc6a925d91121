// What parses as a prototxt, what is refused, and how.
#include <numeric>

#include "core/config/prototxt.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

TEST(Prototxt, NamesAMisspeltFieldAndItsLine) {
  EXPECT_EQ(problems_in("layer {\n convolution_param { kernal_size: 3 } }"),
            "error[config-syntax]: ConvolutionParameter has no field kernal_size\n"
            "  file     net.prototxt:3\n"
            "  help     did you mean kernel_size?\n");
}

TEST(Prototxt, ListsTheValuesOfAnEnum) {
  EXPECT_EQ(problems_in("layer { pooling_param { pool: AVG } }"),
            "error[config-syntax]: pool cannot be AVG\n"
            "  file     net.prototxt:2\n"
            "  help     use one of AVE, MAX, STOCHASTIC\n");
}

TEST(Prototxt, ExplainsCommonSlips) {
  const auto help = [](const std::string& text) {
    return error_from([&] { net_from(text); }).help;
  };
  EXPECT_EQ(help("layer { name: 'a'\nlayer { name: 'b' }"),
            "the layer above is not closed: add a } before this line");
  EXPECT_EQ(help("layer { name: 'a'"), "add the missing }");
  EXPECT_EQ(help("layer { name: \u201ca\u201d }"), "replace them with plain \" quotes");
  EXPECT_EQ(help("layer {\u00a0name: 'a' }"), "retype its spaces");
  EXPECT_EQ(help("base_lr: 0.1"), "this looks like a solver: give the net that it names");
  EXPECT_EQ(help("name: 'a' name: 'b'"), "keep one of the two");
  EXPECT_EQ(help("<!DOCTYPE html>"), "this is a web page: download the raw file instead");
}

}  // namespace
}  // namespace mini
