// Both sides of each limit in docs/limits.md.
#include "core/base/limits.h"

#include <gmock/gmock.h>
#include <zlib.h>

#include <filesystem>

#include "core/base/files.h"
#include "core/config/prototxt.h"
#include "core/engine/trace.h"
#include "core/formats/image.h"
#include "core/formats/list_file.h"
#include "core/plan/plan.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"
#include "tools/convert/converters.h"

namespace mini {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;
using testing::StartsWith;
using Limits = InFolder;

std::string repeated(std::string_view text, int64_t times) {
  std::string all;
  for (int64_t i = 0; i < times; ++i) all += text;
  return all;
}

std::string parsing(const std::string& text) {
  return error_text([&] { parse_prototxt(Prototxt::net, text, "net"); });
}

std::string building(const std::string& text) {
  return error_text([&] { net_from(text); });
}

std::string input(const std::string& dims) {
  return "layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [" + dims +
         "] } } }\n";
}

// The files are sparse, and refused by their size alone.
TEST_F(Limits, FileSizes) {
  write_file("file", "");
  std::filesystem::resize_file("file", kLargestFile + 1);
  EXPECT_EQ(error_from([] { read_file("file", "weights file"); }).message,
            "the weights file file is larger than 2 GiB");
  std::filesystem::resize_file("file", kLargestPrototxt + 1);
  EXPECT_EQ(error_from([] { read_prototxt(Prototxt::net, "file"); }).message,
            "file is larger than 32 MiB, the limit for a prototxt");
  std::filesystem::resize_file("file", kLargestFile);
  EXPECT_EQ(error_from([] { read_list("file", "list"); }).message, "the line is longer than 1 MiB");
}

TEST_F(Limits, Lines) {
  write_file("list", "a\n" + std::string(kLongestLine, 'b'));
  EXPECT_EQ(read_list("list", "list").size(), 2);
  write_file("list", "a\n" + std::string(kLongestLine + 1, 'b'));
  EXPECT_EQ(error_text([] { read_list("list", "list"); }),
            "error[size-overflow]: the line is longer than 1 MiB\n"
            "  file     list:2\n"
            "  help     check that this is the file you meant, with one item on each line\n");
  write_file("trace", std::string(kLongestLine + 1, '['));
  EXPECT_EQ(error_from([] { const TraceReader reader("trace"); }).message,
            "the line is longer than 1 MiB");
}

TEST_F(Limits, DeepNestingIsRefusedWithoutRecursion) {
  // The parser passes over an unknown block, whatever its depth.
  EXPECT_THAT(parsing(repeated("unknown {", 100'000)), StartsWith("error[config-syntax]"));
  write_file("trace",
             "{\"minitrain_trace\":" + repeated("[", 100'000) + repeated("]", 100'000) + "}\n");
  EXPECT_EQ(error_from([] { const TraceReader reader("trace"); }).message, "this is not a trace");
}

TEST_F(Limits, LayersAndFields) {
  const std::string most = "name: 'layer {' # layer {\n" + repeated("layer {}\n", kMostLayers);
  EXPECT_EQ(parsing(most), "");
  EXPECT_EQ(parsing(most + "layer {}"),
            "error[size-overflow]: the file has more than 20000 layers\n"
            "  file     net:20002\n"
            "  help     use fewer layers\n");
  EXPECT_THAT(parsing("layer {" + repeated("param {}", kMostFields) + '}'),
              StartsWith("error[size-overflow]: the file has more than 1000000 fields"));
}

TEST_F(Limits, BottomsAndAxes) {
  const auto silence = [](int64_t bottoms) {
    return input("1") + "layer { type: 'Silence'" + repeated(" bottom: 'x'", bottoms) + '}';
  };
  EXPECT_EQ(building(silence(kMostPorts)), "");
  EXPECT_THAT(building(silence(kMostPorts + 1)), HasSubstr("more than 10000 bottoms or tops"));
  EXPECT_EQ(building(input(repeated("1, ", kMostAxes - 1) + '1')), "");
  EXPECT_THAT(building(input(repeated("1, ", kMostAxes) + '1')),
              HasSubstr("33 axes, more than 32"));
  EXPECT_EQ(building(input("274877906943")), "");
  EXPECT_THAT(building(input("274877906944")), StartsWith("error[size-overflow]"));
}

TEST_F(Limits, BottomsOfAWholeNet) {
  const auto net = [](int64_t more) {
    const auto silence = [](int64_t bottoms) {
      return "layer { type: 'Silence'" + repeated(" bottom: 'x'", bottoms) + '}';
    };
    return input("1") + repeated(silence(kMostPorts), 9) + silence(more);
  };
  EXPECT_EQ(building(net(kMostPorts - 1)), "");
  EXPECT_EQ(building(net(kMostPorts)),
            "error[size-overflow]: the net has 100001 bottoms and tops, more than 100000\n"
            "  help     use fewer layers\n");
}

// A top with a loss weight takes a check, a sum and a gradient.
TEST_F(Limits, StepsOfAPlan) {
  const auto planning = [](int slices) {
    std::string text = "force_backward: true " + input("1, 10000");
    for (int k = 0; k < slices; ++k) {
      text += "layer { type: 'Slice' bottom: 'x'";
      for (int i = 0; i < 10'000; ++i) text += cat(" top: 'y", k, '_', i, "' loss_weight: 1");
      text += '}';
    }
    const Net net = net_from(text);
    return error_text([&] { make_plan(net, {.backward = true}); });
  };
  EXPECT_EQ(planning(1), "");
  EXPECT_EQ(planning(9),
            "error[size-overflow]: the net needs more than the 262143 steps that a plan holds\n"
            "  help     use fewer layers\n");
}

TEST_F(Limits, AZoomBeyond64BitsIsTooLarge) {
  EXPECT_THAT(
      building(
          input("1, 1, 137438953472, 1") +
          "layer { type: 'Interp' bottom: 'x' top: 'y' interp_param { zoom_factor: 2147483647 } }"),
      StartsWith("error[size-overflow]"));
}

TEST_F(Limits, ANetOfMistakesIsCheckedOnlyToTheFiftieth) {
  EXPECT_EQ(error_from([] {
              net_from(repeated("layer { type: 'ReLU' bottom: 'x' }\n", 60));
            }).further.size(),
            49);
}

TEST_F(Limits, EntriesInsideOneStoredLayer) {
  const std::string blobs = repeated("\x3a\0"s, int64_t{1} << 20);
  write_file("weights", "\xa2\x06\x80\x80\x80\x01" + blobs);
  const Options net = parse_prototxt(Prototxt::net, input("1"), "net");
  for (const bool padded : {false, true}) {
    if (padded) std::filesystem::resize_file("weights", kLargestFile);
    EXPECT_EQ(error_from([&] { const Model model(net, {}, {"weights"}, {}); }).message,
              "weights holds more than 1000000 layers, blobs and names");
  }
}

TEST_F(Limits, AnImageIsJudgedByItsHeader) {
  const auto claiming = [](uint8_t low) {
    std::string png = png_bytes(1, 1, 1, {0});
    png.replace(16, 8, "\0\0\x40"s + static_cast<char>(low) + "\0\0\x40\0"s);
    const uLong sum = crc32(0, reinterpret_cast<const Bytef*>(&png[12]), 17);
    for (int k = 0; k < 4; ++k) png[29 + k] = static_cast<char>(sum >> (24 - 8 * k));
    return error_from([&] { decode_image(png, Colour::colour); }).message;
  };
  EXPECT_EQ(claiming(0), "the PNG cannot be decoded whole: the file ends early");
  EXPECT_EQ(claiming(1), "the image is 16384x16385, more than 2^28 pixels");

  std::string jpeg = jpeg_bytes(1, 1, {0, 0, 0});
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\x40\0\x40\x01"s);
  EXPECT_EQ(error_from([&] { decode_image(jpeg, Colour::colour); }).message,
            "the image is 16384x16385, more than 2^28 pixels");
}

TEST_F(Limits, ASideOfAResizedImage) {
  const Image image = decode_image(png_bytes(1, 1, 1, {7}), Colour::grey);
  EXPECT_EQ(resize_image(image, 65535, 1).storage.back(), 7);
  EXPECT_EQ(error_from([&] { resize_image(image, 65536, 1); }).message,
            "the image would become 65536x1, with a side beyond 65535");
}

// More than the 32 MiB that are held at once.
TEST_F(Limits, ALargeHdf5FileIsShuffledRowByRow) {
  constexpr int64_t kRow = 1 << 20;
  Array rows = Array::zeros({9, kRow});
  for (int i = 0; i < 9; ++i) rows.values[(i + 1) * kRow - 1] = static_cast<float>(i);
  write_hdf5("a.h5", {{"y0", rows}});
  write_file("list.txt", "a.h5");
  const Arrays out =
      forward("type: 'HDF5Data' hdf5_data_param { source: 'list.txt' batch_size: 9 shuffle: true }",
              {}, {.device = DeviceChoice::cpu, .deterministic = true});
  std::vector<float> order;
  for (int i = 0; i < 9; ++i) order.push_back(out.at("y0").values[(i + 1) * kRow - 1]);
  EXPECT_THAT(order, testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8));
  EXPECT_FALSE(std::is_sorted(order.begin(), order.end()));
}

TEST_F(Limits, ARecordOfAnIdxFile) {
  const auto claiming = [](char low) {
    write_file("idx", "\0\0\x0e\x02\0\0\0\x01\x08\0\0"s + low);
    return error_from([] { convert_idx("idx", "", "lmdb"); }).message;
  };
  EXPECT_THAT(claiming(0), HasSubstr("it is cut short"));
  EXPECT_THAT(claiming(1), HasSubstr("a record holds at most 2^27 values"));
}

}  // namespace
}  // namespace mini
