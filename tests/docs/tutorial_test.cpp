#include <gmock/gmock.h>

#include "core/base/files.h"
#include "core/base/random.h"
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

// On made-up photos, and with a copy of the solver that stops early.
TEST_F(Tutorial, ItsCommandsLeadToTheRightPrediction) {
  const char* classes[] = {"cat", "dog", "owl"};
  for (int i = 0; i < 45; ++i)
    write_file(cat("photos/", classes[i % 3], '/', i == 2 ? "night" : cat(i),
                   i % 2 == 0 ? ".png" : ".JPG"),
               photo(i % 3, i));
  ASSERT_EQ(
      shell(cat("mkdir models && cp -r '", installed("share/minitrain/models/photos"), "' models"))
          .status,
      0);
  for (const auto& [from, to] : {std::pair{"max_iter: 2000", "max_iter: 12"},
                                 {"warmup_iter: 100", "warmup_iter: 2"},
                                 {"test_interval: 200", "test_interval: 12 random_seed: 1"}})
    replace_in("models/photos/solver.prototxt", from, to);

  const Outcome outcome =
      shell(cat("sed -n '/^```sh/,/^```$/{/^```/!p}' '",
                installed("share/minitrain/docs/tutorial.md"), "' | MODELS=models sh -e"));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::ContainsRegex("owl +3 +1.0000\n"));
  EXPECT_THAT(outcome.out, testing::ContainsRegex("photos/owl/night.png\n  0.[0-9]+  owl\n"));
  EXPECT_EQ(shell("test -s photos.onnx -a -s snapshots/photos_metrics.svg").status, 0);
}

}  // namespace
}  // namespace mini
