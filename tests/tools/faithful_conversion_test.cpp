// What mini_data stores is what its source held.
#include <gmock/gmock.h>
#include <png.h>

#include <set>

#include "core/api/embedding.h"
#include "core/base/files.h"
#include "core/formats/npy.h"
#include "tests/support/datasets.h"
#include "tests/support/images.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using testing::HasSubstr;
using testing::Not;

using testing::ElementsAre;

using Faithful = InFolder;

void write_image(const std::string& path, int level) {
  write_file(path, png_in({PNG_COLOR_TYPE_GRAY}, 1, 2, {level, 9}));
}

std::vector<float> labels_in(const std::string& database) {
  std::vector<float> labels;
  for (const auto& [key, record] : records_in(database)) labels.push_back(record.label.value());
  return labels;
}

std::set<float> levels_in(const std::string& database) {
  std::set<float> levels;
  for (const auto& [key, record] : records_in(database)) levels.insert(record[0]);
  return levels;
}

TEST_F(Faithful, CopiesOfAnImageStayOnOneSideWhateverTheirFormat) {
  for (int i = 0; i < 20; ++i) {
    write_image(cat("all/", i % 2, '/', i, ".png"), i);
    write_file(cat("all/", i % 2, "/again", i, ".pgm"), cat("P2 2 1 255 ", i, " 9"));
  }
  for (int seed = 0; seed < 3; ++seed) {
    const std::string out = cat("set", seed);
    EXPECT_THAT(shell(cat("mini_data folders all ", out, " --val-share 0.3 --seed ", seed)).out,
                HasSubstr("Copies stay on one side of the split"));
    EXPECT_EQ(records_in(out + "/val_lmdb").size(), 12);
    EXPECT_EQ(levels_in(out + "/val_lmdb").size() + levels_in(out + "/train_lmdb").size(), 20);
  }
  write_image("held/0/a.png", 4);
  write_image("held/1/a.png", 77);
  EXPECT_THAT(shell("mini_data folders all given --val held").out,
              HasSubstr("Left out of training: 2 images that the validation set has too"));
  EXPECT_THAT(levels_in("given/val_lmdb"), ElementsAre(4, 77));
  EXPECT_THAT(levels_in("given/train_lmdb"),
              testing::AllOf(testing::SizeIs(19), Not(testing::Contains(4))));
  EXPECT_THAT(shell("mini_data folders held same --val held").err,
              HasSubstr("Scores on val_lmdb will mean little"));
}

TEST_F(Faithful, MasksOfJustBlackAndWhiteAreTwoClasses) {
  for (const int other : {255, 1}) {
    shell("rm -rf set");
    for (int i = 0; i < 3; ++i) {
      write_image(cat("images/", i, ".png"), i);
      write_file(cat("masks/", i, ".png"),
                 png_in({PNG_COLOR_TYPE_GRAY}, 1, 2, {i == 0 ? 0 : 255, i == 2 ? other : 0}));
    }
    ASSERT_EQ(shell("mini_data pairs images masks set --val-share 0 --keep-order").status, 0);
    EXPECT_THAT(records_in("set/train_labels_lmdb")[1].second.bytes,
                ElementsAre(other == 255 ? 1 : 255, 0));
    EXPECT_EQ(read_file("set/classes.txt", "list"), "0\n1\n");
  }
  write_file("one.txt", "ground\n");
  EXPECT_THAT(shell("mini_data pairs images masks short --classes one.txt").error(),
              HasSubstr("label 1 is outside [0, 1)"));
}

TEST_F(Faithful, WholeNumbersAreClassesOrTargetsAndItSaysWhich) {
  write_npy("x.npy", {{3, 1}, {1, 2, 3}});
  write_npy("years.npy", {{3}, {1999, 2004, 2020}});
  write_npy("ages.npy", {{3}, {31, 7, 64}});
  const auto convert = [](const std::string& rest) {
    return shell("rm -rf set; mini_data npy x.npy set --val-share 0 --keep-order --labels " + rest)
        .out;
  };
  EXPECT_THAT(convert("years.npy"),
              HasSubstr("from 1999 to 2020, and are taken for regression targets"));
  EXPECT_THAT(levels_in("set/train_labels_lmdb"), ElementsAre(1999, 2004, 2020));
  EXPECT_FALSE(records_in("set/train_lmdb")[0].second.label);
  EXPECT_THAT(convert("ages.npy"), HasSubstr("taken for classes"));
  convert("ages.npy --labels-are targets");
  EXPECT_THAT(levels_in("set/train_labels_lmdb"), ElementsAre(7, 31, 64));
  convert("years.npy --labels-are classes");
  EXPECT_THAT(labels_in("set/train_lmdb"), ElementsAre(1999, 2004, 2020));
}

TEST_F(Faithful, ALabelThatStandsForNoneIsNoClassAndLetterCaseMakesNoNewOne) {
  for (const char* name : {"a", "b", "c", "#d"}) write_image(cat(name, ".png"), name[0]);
  const auto convert = [](const std::string& list, const std::string& flags = "") {
    write_file("list.csv", list);
    return shell("rm -rf set; mini_data list list.csv set --val-share 0 --keep-order " + flags);
  };
  for (const char* none : {"NA", "n/a", "NaN", "?", "#N/A"}) {
    const std::string list = cat("a.png,5\nb.png,", none, "\nc.png,2\n");
    EXPECT_THAT(
        convert(list).error(),
        HasSubstr(cat("the label is ", none, ", which stands for none\n  file     list.csv:2\n")));
    ASSERT_EQ(convert(list, "--skip-bad").status, 0);
    EXPECT_THAT(labels_in("set/train_lmdb"), ElementsAre(5, 2));
  }
  write_file("names.txt", "EU\nNA\n");
  ASSERT_EQ(convert("a.png,NA\nb.png,eu\n", "--classes names.txt").status, 0);
  EXPECT_THAT(labels_in("set/train_lmdb"), ElementsAre(1, 0));

  EXPECT_THAT(convert("# b.png,Dog\na.png,Cat\nb.png,CAT\n#a.png,3\nc.png,Cat\n#d.png,none\n").out,
              testing::AllOf(HasSubstr("are one: CAT as Cat"),
                             HasSubstr("left out 2 rows with a # in front")));
  EXPECT_EQ(read_file("set/classes.txt", "list"), "Cat\nnone\n");
  EXPECT_THAT(labels_in("set/train_lmdb"), ElementsAre(0, 0, 0, 1));

  int level = 0;
  for (const char* path : {"dog/1", "dog/2", "DOG/1", "x/1", "X/1"})
    write_image(cat("folders/", path, ".png"), ++level);
  ASSERT_EQ(shell("mini_data folders folders merged --val-share 0").status, 0);
  EXPECT_EQ(read_file("merged/classes.txt", "list"), "X\ndog\nx\n");
}

TEST_F(Faithful, ImagesOfEightAndSixteenBitsShareOneScale) {
  write_image("a.png", 3);
  write_file("b.png", png_in({PNG_COLOR_TYPE_GRAY, 16}, 1, 2, {1, 257 * 9}));
  write_file("list.txt", "a.png 0\nb.png 1\n");
  ASSERT_EQ(shell("mini_data list list.txt set --grey --val-share 0 --keep-order").status, 0);
  for (const char* layer :
       {"type: 'Data' data_param { source: 'set/train_lmdb'",
        "type: 'ImageData' image_data_param { source: 'list.txt' is_color: false"}) {
    write_file("net.prototxt", cat("layer { top: 'x' top: 'y' ", layer, " batch_size: 2 } }"));
    EXPECT_THAT(Network("net.prototxt", {}, {.device = DeviceChoice::cpu}).forward().at("x").values,
                ElementsAre(3, 9, 1.0F / 257, 9));
  }
  EXPECT_THAT(shell("mini_data list list.txt lossy --val-share 0 --jpeg 90").error(),
              HasSubstr("the image has 16 bits, and a JPEG holds 8"));
}

TEST_F(Faithful, ATableWithoutImagesIsRefusedForThat) {
  write_file("t.csv", "height;weight\n1,8;80\n1,6;55\n");
  EXPECT_THAT(
      shell("mini_data csv t.csv set").error(),
      testing::StartsWith("error[config-syntax]: the table has no column of image files\n"));
}

}  // namespace
}  // namespace mini
