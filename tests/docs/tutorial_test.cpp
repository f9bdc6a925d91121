#include <gmock/gmock.h>

#include "core/base/files.h"
#include "core/base/random.h"
#include "core/export/onnx_graph.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using Tutorial = InFolder;

// Noise in which one channel is the brighter.
std::string photo(int channel, int seed) {
  const int height = 40 + seed % 9;
  const int width = 50 + seed % 7;
  std::vector<uint8_t> rgb(size_t{3} * height * width);
  for (size_t i = 0; i < rgb.size(); ++i)
    rgb[i] = Random{}.fork(seed).below(static_cast<int64_t>(i), 128) +
             (static_cast<int>(i % 3) == channel ? 100 : 0);
  return seed % 2 == 0 ? png_bytes(3, height, width, rgb) : jpeg_bytes(height, width, rgb);
}

Outcome run_page(const std::string& page) {
  return shell(cat("sed -n '/^```sh/,/^```$/{/^```/!p}' '",
                   installed("share/minitrain/docs/" + page), "' | MODELS=models sh -e"));
}

void copy_model(const std::string& name) {
  const std::string folder = installed("share/minitrain/models/" + name);
  ASSERT_EQ(shell(cat("mkdir models && cp -r '", folder, "' models")).status, 0);
}

// On made-up photos, and with a copy of the solver that stops early.
TEST_F(Tutorial, ItsCommandsLeadToTheRightPrediction) {
  const char* classes[] = {"cat", "dog", "owl"};
  for (int i = 0; i < 45; ++i)
    write_file(cat("photos/", classes[i % 3], '/', i == 2 ? "night" : cat(i),
                   i % 2 == 0 ? ".png" : ".JPG"),
               photo(i % 3, i));
  copy_model("photos");
  for (const auto& [from, to] : {std::pair{"max_iter: 2000", "max_iter: 12"},
                                 {"warmup_iter: 100", "warmup_iter: 2"},
                                 {"test_interval: 200", "test_interval: 12 random_seed: 1"}})
    replace_in("models/photos/solver.prototxt", from, to);

  // In place of the published model: the three colours as features, and five scores of them.
  onnx::Graph graph({"image", "scores"});
  graph.input("image", {1, 3, 16, 16});
  const auto colours =
      graph.node("ReduceMean", {"image"}, {{"axes", Integers{2, 3}}, {"keepdims", 0}}, 1);
  const Array gains{{3}, {20, 21, 22}};
  const auto features = graph.node("Mul", {colours[0], graph.constant(gains)}, {}, 1);
  graph.rename(graph.node("MatMul", {features[0], graph.constant(Array::zeros({3, 5}))}, {}, 1)[0],
               "scores");
  graph.output("scores", {1, 5});
  graph.write("resnet18.onnx", "", "", "");
  write_file("config.json",
             R"({"pretrained_cfg": {"mean": [0.4, 0.4, 0.4], "std": [0.2, 0.2, 0.2]}})");

  const Outcome outcome = run_page("tutorial.md");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::ContainsRegex("owl +3 +1.0000\n"));
  EXPECT_THAT(outcome.out, testing::ContainsRegex("photos/owl/night.png\n  [01].[0-9]+  owl\n"));
  EXPECT_EQ(shell("test -s photos.onnx -a -s job/snapshots/run_report.html -a -s "
                  "snapshots/photos_best.caffemodel")
                .status,
            0);
}

TEST_F(Tutorial, TextLeadsFromAFileToMoreOfIt) {
  write_file("book.txt", join(std::vector<std::string>(900, "The cat sat."), " "));
  copy_model("characters");
  ASSERT_EQ(shell("sed -i -E 's/batch_size: 16/batch_size: 2/; s/window: 64/window: 16/; "
                  "s/^max_iter.*/max_iter: 40/; "
                  "s/^(warmup_iter|test_interval).*/\\1: 20/' models/characters/*")
                .status,
            0);
  const Outcome outcome = run_page("text.md");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::HasSubstr("The cat sat. The "));
}

// On bright squares, which are class 1.
TEST_F(Tutorial, SegmentationLeadsFromFoldersToPictures) {
  constexpr int kSide = 16;
  for (int i = 0; i < 40; ++i) {
    std::vector<uint8_t> image(size_t{kSide} * kSide);
    std::vector<uint8_t> mask(image.size());
    for (int k = 0; k < kSide * kSide; ++k) {
      mask[k] = (k / kSide - i % 8 + 8) / 8 == 1 && (k % kSide - i / 5 + 8) / 8 == 1 ? 1 : 0;
      image[k] = Random{}.fork(i).below(k, 50) + 150 * mask[k];
    }
    write_file(cat("scenes/images/", i, ".png"), png_bytes(1, kSide, kSide, image));
    write_file(cat("scenes/masks/", i, ".png"), png_bytes(1, kSide, kSide, mask));
  }
  write_file("scenes/classes.txt", "ground\nsquare\n");
  copy_model("unet");
  replace_in("models/unet/train_val.prototxt", "num_output: 11", "num_output: 2");

  const Outcome outcome = run_page("segmentation.md");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::ContainsRegex("square( +(0.[89]|1.0)[0-9]+){4}\n"));
  EXPECT_EQ(shell("test -s results/0.png -a -s results/overlays/0.png -a -s unet.onnx").status, 0);
}

}  // namespace
}  // namespace mini
