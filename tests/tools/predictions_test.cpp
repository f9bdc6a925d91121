// What mini_run writes for files, folders, lists and datasets.
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/base/random.h"
#include "core/formats/codecs.h"
#include "core/formats/npy.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;

MINI_ON_EACH_DEVICE(Predictions);

Outcome must(const std::string& command) {
  Outcome outcome = shell(command);
  EXPECT_EQ(outcome.status, 0) << command << '\n' << outcome.err;
  return outcome;
}

std::string noise(int seed, int height, int width, std::vector<uint8_t>* bright = nullptr) {
  std::vector<uint8_t> grey(static_cast<size_t>(height) * width);
  for (int i = 0; i < std::ssize(grey); ++i) {
    grey[i] = Random{}.fork(seed).below(i, 256);
    if (bright != nullptr) bright->push_back(grey[i] / 86);
  }
  return png_bytes(1, height, width, grey);
}

void train_classifier(const std::string& flags) {
  for (int i = 0; i < 12; ++i)
    write_file(cat("photos/", "abcd"[i % 4], '/', i, ".png"), noise(i, 8, 8));
  must(
      "mini_data folders photos set --grey --val-share 0 --keep-order && mv set/train_lmdb "
      "set/classes.txt . && cp -r train_lmdb test_lmdb");
  write_net();
  write_solver("max_iter: 3");
  must("mini_train --solver solver.prototxt" + flags);
}

constexpr const char* kRun = "mini_run --model net.prototxt --weights run_iter_3.caffemodel ";

// Without the column of the files, and to four digits.
std::string answers(const std::string& paths, const std::string& flags) {
  return must(cat(kRun, paths, " --out o", flags,
                  "&& tail -n +2 o/predictions.csv | awk -F, '{ printf \"%s %.4f\\n\", $(NF - 1), "
                  "$NF }'"))
      .out;
}

TEST_P(Predictions, FilesFoldersListsAndDatasetsGetTheSameAnswersInAnyBatch) {
  train_classifier(flags());
  const std::string expected = answers("photos/*/*.png --batch-size 1", flags());
  EXPECT_EQ(split(expected, '\n').size(), 12);
  EXPECT_THAT(read_file("o/predictions.csv", "table"),
              testing::StartsWith("file,class,score\nphotos/a/0.png,"));
  must(
      "ls photos/*/*.png > bare.txt; sed 's/$/ 3/' bare.txt > caffe.txt;"
      "(echo 'My photos'; echo 'id;File;note'; sed 's/.*/7;&;x y/' bare.txt; echo) > table.CSV");
  for (const char* paths : {"photos", "photos/a photos/b/* photos/c photos/d --batch-size 7",
                            "bare.txt", "caffe.txt", "table.CSV", "test_lmdb"})
    EXPECT_EQ(answers(paths, flags()), expected) << paths;
  EXPECT_EQ(split(answers("photos --top 3", flags()), '\n').size(), 36);
}

TEST_P(Predictions, ABadImageIsNamedAndTheRestAreWritten) {
  train_classifier(flags());
  const std::string expected = answers("photos", flags());
  must(
      "head -c 60 photos/a/0.png > photos/a/00.png; echo words > photos/b/broken.jpg; echo "
      "photos/gone.png > list.txt");
  const Outcome outcome = shell(cat(kRun, "photos list.txt --out o", flags()));
  EXPECT_EQ(outcome.status, 3);
  for (const char* file : {"photos/a/00.png", "photos/b/broken.jpg", "photos/gone.png"})
    EXPECT_THAT(outcome.err, HasSubstr(file));
  EXPECT_THAT(outcome.error(), HasSubstr("3 of the 15 images could not be used; the answers to the "
                                         "others are in o/predictions.csv"));
  EXPECT_EQ(must("tail -n +2 o/predictions.csv | awk -F, '{ printf \"%s %.4f\\n\", $2, $3 }'").out,
            expected);
}

TEST_P(Predictions, ARegressionGetsAColumnForEachValueAndNamesStayText) {
  train_classifier(flags());
  replace_in("net.prototxt", "type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'label'",
             "type: 'L1Loss' bottom: 'score' bottom: 'score'");
  replace_in("net.prototxt", "type: 'Accuracy' bottom: 'score' bottom: 'label' top: 'accuracy'",
             "type: 'Silence' bottom: 'label'");
  must("mini_train --solver solver.prototxt" + flags() +
       "&& cp photos/a/0.png '=a,b.png' && mkdir o && echo mine > o/predictions.csv");
  must(cat(kRun, "'=a,b.png' --out o", flags()));
  EXPECT_THAT(read_file("o/predictions.csv", "table"),
              testing::MatchesRegex("file,a,b,c,d\n\"'=a,b.png\"(,[-0-9.e]+){4}\n"));
  EXPECT_EQ(read_file("o/predictions_earlier_1.csv", "table"), "mine\n");
}

// A pixel's class is its brightness. The net takes only even sides.
void train_segmenter(const std::string& flags, const std::string& transform, int spread) {
  for (int i = 0; i < 6; ++i) {
    std::vector<uint8_t> classes;
    write_file(cat("images/", i, ".png"), noise(i, 8 + spread * i, 10, &classes));
    write_file(cat("masks/", i, ".png"), png_bytes(1, 8 + spread * i, 10, classes));
  }
  must("mini_data pairs images masks set --grey --val-share 0");
  write_file(
      "net.prototxt",
      cat("layer { name: 'in' type: 'Data' top: 'data' top: 'label' transform_param { mean_value: "
          "128 std_value: 40 ",
          transform,
          " } data_param { source: 'set/train_lmdb' label_source: 'set/train_labels_lmdb' "
          "batch_size: 4 } }"
          "layer { name: 'down' type: 'Pooling' bottom: 'data' top: 'down' pooling_param { "
          "kernel_size: 2 stride: 2 } }"
          "layer { name: 'up' type: 'Deconvolution' bottom: 'down' top: 'up' convolution_param { "
          "num_output: 1 kernel_size: 2 stride: 2 weight_filler { type: 'xavier' } } }"
          "layer { name: 'both' type: 'Concat' bottom: 'data' bottom: 'up' top: 'both' }"
          "layer { name: 'score' type: 'Convolution' bottom: 'both' top: 'score' convolution_param "
          "{ num_output: 3 kernel_size: 1 weight_filler { type: 'xavier' } } }"
          "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'label' top: "
          "'loss' }"
          "layer { name: 'dice' type: 'DiceLoss' bottom: 'score' bottom: 'label' top: 'dice' }"));
  write_solver("max_iter: 3 base_lr: 0.5");
  must("mini_train --solver solver.prototxt" + flags);
}

Mask mask_in(const std::string& path) { return decode_mask(read_file(path, "mask")); }

TEST_P(Predictions, MasksGiveTheIouOfMiniTest) {
  train_segmenter(flags(), "", 0);
  must(cat(kRun, "images --out o", flags(),
           "&& mini_test --model net.prototxt --weights run_iter_3.caffemodel --json t.json",
           flags()));
  std::array<double, 3> both{};
  std::array<double, 3> either{};
  for (int i = 0; i < 6; ++i) {
    const Mask answer = mask_in(cat("o/", i, ".png"));
    const Mask truth = mask_in(cat("masks/", i, ".png"));
    for (size_t k = 0; k < truth.values.size(); ++k) {
      ++either[truth.values[k]];
      ++(answer.values[k] == truth.values[k] ? both : either)[answer.values[k]];
    }
  }
  EXPECT_DOUBLE_EQ(nlohmann::json::parse(read_file("t.json", "scores"))["mean_iou"],
                   (both[0] / either[0] + both[1] / either[1] + both[2] / either[2]) / 3);
  EXPECT_THAT(read_file("o/predictions.csv", "table"),
              testing::StartsWith("file,mask,0,1,2\nimages/0.png,0.png,"));
  EXPECT_EQ(decode_image(read_file("o/overlays/5.png", "image"), Colour::as_stored).shape(),
            (Shape{3, 8, 10}));
}

TEST_P(Predictions, AMaskCoversItsWholeImageAndOverwritesNothing) {
  train_segmenter(flags(), "crop_size: 6", 1);
  must("mkdir more && cp images/1.png more/0.png");
  must(cat(kRun, "images more/0.png --out o", flags()));
  for (int i = 0; i < 6; ++i) EXPECT_EQ(mask_in(cat("o/", i, ".png")).values.size(), (8 + i) * 10);
  EXPECT_EQ(mask_in("o/0_2.png").values, mask_in("o/1.png").values);

  const Outcome into_images = shell(cat(kRun, "images --out images/.", flags()));
  EXPECT_THAT(into_images.error(),
              HasSubstr("a mask would overwrite images/0.png, which is one of the images"));
  const Mask truth = mask_in("masks/2.png");
  must(cat(kRun, "images/2.png --out masks", flags()));
  EXPECT_EQ(mask_in("masks/2_earlier_1.png").values, truth.values);
  EXPECT_THAT(shell(cat(kRun, "images", flags())).error(), HasSubstr("help     add --out DIR"));

  replace_in("net.prototxt", "type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'label'",
             "type: 'L1Loss' bottom: 'score' bottom: 'score'");
  replace_in("net.prototxt", "type: 'DiceLoss' bottom: 'score' bottom: 'label' top: 'dice'",
             "type: 'Silence' bottom: 'label'");
  must(cat("mini_train --solver solver.prototxt", flags(), "&& ", kRun, "images/2.png --out maps",
           flags()));
  EXPECT_EQ(read_npy("maps/2.npy").shape, (Shape{3, 10, 10}));
}

}  // namespace
}  // namespace mini
