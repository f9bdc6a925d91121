// The example that opens each page of the manual, run in the folder that the tutorial leaves.
#include <gmock/gmock.h>

#include "core/base/files.h"
#include "core/base/random.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

// A command that prints the page's first block in this language.
std::string first_block(const std::string& page, const std::string& language) {
  return cat("awk '/^```$/ && inside { exit } inside { print } /^```", language,
             "$/ { inside = 1 }' '", installed("share/minitrain/docs/" + page), "'");
}

Outcome run_example(const std::string& page, int status = 0) {
  Outcome outcome = shell(first_block(page, "sh") + " > example.sh && sh -e example.sh");
  EXPECT_EQ(outcome.status, status) << page << '\n' << outcome.err;
  return outcome;
}

void run(const std::string& command) {
  const Outcome outcome = shell(command);
  EXPECT_EQ(outcome.status, 0) << command << '\n' << outcome.err;
}

// Noise in which the class's channel is the brighter.
void write_photos() {
  const char* classes[] = {"cat", "dog", "owl"};
  for (int i = 0; i < 15; ++i) {
    std::vector<uint8_t> rgb(size_t{3} * 8 * 8);
    for (int k = 0; k < std::ssize(rgb); ++k)
      rgb[k] = Random{}.fork(i).below(k, 128) + (k % 3 == i % 3 ? 100 : 0);
    write_file(cat("photos/", classes[i % 3], '/', i == 2 ? "night" : cat(i), ".png"),
               png_bytes(3, 8, 8, rgb));
  }
}

// The tutorial's files, with smaller batches and two iterations.
void write_tutorial_job() {
  write_photos();
  run("mini_data folders photos data/photos --size 64 --val-share 0.2");
  const std::string models = installed("share/minitrain/models/photos");
  run(cat("sed 's/batch_size: 32/batch_size: 2/' '", models,
          "/train_val.prototxt' > train_val.prototxt"));
  run(cat("cat '", models, "/solver.prototxt' > solver.prototxt"));
  replace_in("solver.prototxt", "max_iter: 2000", "max_iter: 2");
  replace_in("solver.prototxt", "warmup_iter: 100", "warmup_iter: 1");
  replace_in("solver.prototxt", "test_interval: 200", "test_interval: 2 random_seed: 1");
}

class Examples : public InFolder {
 protected:
  void SetUp() override { write_tutorial_job(); }
  static void train() { run("mini_train --solver solver.prototxt"); }
};

TEST_F(Examples, TheNetHasItsShapesAndTheSolverItsRates) {
  run(first_block("nets.md", "protobuf") + " > net.prototxt");
  const std::string shapes = run_example("nets.md").out;
  EXPECT_THAT(shapes, HasSubstr("train net: 5 layers, 3,271 weights"));
  EXPECT_THAT(shapes, ContainsRegex("conv +Convolution +8x4x16x16"));

  run(first_block("solver.md", "protobuf") + " > sgd.prototxt");
  EXPECT_THAT(run_example("solver.md").out,
              ContainsRegex("^0,train,learning rate,0.01\n10,train,learning rate,0.00(1|09999)"));
}

TEST_F(Examples, DataMakesGreyRecords) {
  EXPECT_THAT(run_example("data.md").out, HasSubstr("of [1, 32, 32] bytes"));
}

TEST_F(Examples, TrainingSetsTheEarlierRunAside) {
  train();
  EXPECT_THAT(run_example("training.md").out, HasSubstr("photos_iter_2.solverstate"));
  run("cmp pretrained.caffemodel snapshots/photos_earlier_1/photos_best.caffemodel");
}

TEST_F(Examples, ATrainedModelIsExportedRunScoredAndRead) {
  train();
  EXPECT_THAT(run_example("export.md").err,
              HasSubstr("take the pixels as BGR, 0 to 255; resize to height 64 and width 64, "
                        "bilinearly; subtract (120); crop the central 56 x 56; multiply by 0.016"));
  run("test -s net.onnx && test -s deploy.caffemodel");
  EXPECT_THAT(run_example("recipes.md").out, ContainsRegex("[01]\\.[0-9]+  owl\n"));
  EXPECT_THAT(run_example("caffe.md").err, HasSubstr("Reading 2 batches"));

  const std::string files = run_example("file-formats.md").out;
  EXPECT_THAT(files, HasSubstr("cat\ndog\nowl\n{\"version\":1,"));
  EXPECT_THAT(files, HasSubstr("iteration,phase,name,value\n"));
}

TEST_F(Examples, ToolsCheckCompareAndTime) {
  EXPECT_THAT(run_example("tools.md").out, HasSubstr("The runs are identical"));
  EXPECT_THAT(run_example("performance.md").out, HasSubstr("Whole step: "));
}

TEST_F(Examples, ErrorsNameTheirCause) {
  const std::string error = run_example("errors.md", 3).err;
  EXPECT_THAT(error, HasSubstr("error[label-out-of-range]: label 2 is outside [0, 2)\n"
                               "  layer    loss (SoftmaxWithLoss), two.prototxt:49\n"));
  EXPECT_THAT(error, HasSubstr("layer score has num_output: 2 (two.prototxt:47)"));
  EXPECT_THAT(run_example("limits.md", 2).err, HasSubstr("error[size-overflow]"));
}

TEST_F(Examples, TheGlossarysNetIsSound) {
  EXPECT_THAT(run_example("glossary.md").out, ContainsRegex("relu +ReLU +2x5"));
}

}  // namespace
}  // namespace mini
