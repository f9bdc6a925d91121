// The layers of SSD and SegNet. tests/peers/detectors.py compares whole nets with OpenCV.
#include <gmock/gmock.h>

#include "core/base/files.h"
#include "core/formats/image.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::FloatNear;
using testing::Pointwise;

MINI_ON_EACH_DEVICE(Detection);

TEST_P(Detection, PriorsComeAsTheSquareTheLargerSquareAndThenTheRatios) {
  const Array priors =
      forward("type: 'PriorBox' prior_box_param { min_size: 4 max_size: 16 aspect_ratio: 4 }",
              {Array::zeros({1, 1, 1, 1}), Array::zeros({1, 3, 10, 20})}, settings())
          .at("y0");
  std::vector<float> expected = {0.4, 0.3, 0.6, 0.7, 0.3,  0.1, 0.7,  0.9,
                                 0.3, 0.4, 0.7, 0.6, 0.45, 0.1, 0.55, 0.9};
  expected.resize(32, 0.1F);
  EXPECT_THAT(priors.values, Pointwise(FloatNear(1e-6), expected));
}

TEST_P(Detection, ABoxHidesOnlyWorseOnesOfItsClassAndTheRestIsPadded) {
  Array priors{{1, 2, 12}, {0, 0, 0.5, 0.5, 0, 0, 0.5, 0.6, 0.5, 0.5, 1, 1}};
  priors.values.resize(24, 0.5F);
  const Array offsets{{1, 12}, {0, 0, 0, 0, 0, 0, 0, 0, -1, 0, 0, 2 * std::log(0.5F)}};
  const Array scores{{1, 9}, {1, 0.8, 0, 1, 0.7, 0.6, 1, 0.9, 0.1}};
  const Array rows =
      forward(
          "type: 'DetectionOutput' detection_output_param { num_classes: 3 code_type: CENTER_SIZE "
          "keep_top_k: 4 confidence_threshold: 0.2 }",
          {offsets, scores, priors}, settings())
          .at("y0");
  EXPECT_EQ(rows.shape, (Shape{1, 1, 4, 7}));
  EXPECT_THAT(
      rows.values,
      Pointwise(FloatNear(1e-6),
                std::vector<float>{0, 1, 0.9, 0.25, 0.625, 0.75, 0.875, 0, 1,  0.8, 0, 0, 0.5, 0.5,
                                   0, 2, 0.6, 0,    0,     0.5,  0.6,   0, -1, 0,   0, 0, 0,   0}));
}

TEST_P(Detection, UpsampleRepeatsPixelsOrPutsThemBack) {
  const Array x{{1, 1, 1, 2}, {5, 7}};
  EXPECT_EQ(forward("type: 'Upsample'", {x}, settings()).at("y0"),
            (Array{{1, 1, 2, 4}, {5, 5, 7, 7, 5, 5, 7, 7}}));
  EXPECT_EQ(forward("type: 'Upsample' upsample_param { pad_out_w: true }", {x, {x.shape, {4, 2}}},
                    settings())
                .at("y0"),
            (Array{{1, 1, 2, 3}, {0, 0, 7, 0, 5, 0}}));
}

TEST_P(Detection, MiniRunListsAndDrawsTheBoxes) {
  write_file("net.prototxt",
             "layer { type: 'MemoryData' top: 'x' top: 'unused' memory_data_param { batch_size: 1 "
             "channels: 1 height: 1 width: 2 } }"
             "layer { type: 'PriorBox' bottom: 'x' bottom: 'x' top: 'priors' prior_box_param { "
             "min_size: 0.5 } }"
             "layer { type: 'Power' bottom: 'x' top: 'scores' power_param { scale: 0.00390625 } }"
             "layer { type: 'Power' bottom: 'x' top: 'zeros' power_param { scale: 0 } }"
             "layer { type: 'Tile' bottom: 'zeros' top: 'offsets' tile_param { tiles: 4 } }"
             "layer { type: 'DetectionOutput' bottom: 'offsets' bottom: 'scores' bottom: 'priors' "
             "top: 'boxes' "
             "detection_output_param { num_classes: 1 background_label_id: -1 } }");
  std::vector<uint8_t> pixels(size_t{40} * 80);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = i % 80 < 40 ? 64 : 192;
  write_file("a.png", png_bytes(1, 40, 80, pixels));
  const std::string command = "mini_run --model net.prototxt a.png " + flags();
  EXPECT_EQ(shell(command).out, "a.png\n  0.7500  0  from (50, 10) to (70, 30)\n");
  EXPECT_EQ(shell(command + " --top 2 --out out && cat out/predictions.csv").out,
            "file,class,score,left,top,right,bottom\na.png,0,0.75,50,10,70,30\na.png,0,0.25,10,10,"
            "30,30\n");
  const Image drawn = decode_image(read_file("out/overlays/a.png", "picture"), Colour::grey);
  EXPECT_NE(drawn.storage[20 * 80 + 50], 192);
  EXPECT_EQ(drawn.storage[20 * 80 + 60], 192);
}

}  // namespace
}  // namespace mini
