// mini_data, as its user calls it.
#include <gmock/gmock.h>
#include <png.h>

#include <filesystem>

#include "core/base/files.h"
#include "core/base/staged_folder.h"
#include "core/formats/blob_file.h"
#include "core/formats/npy.h"
#include "tests/support/datasets.h"
#include "tests/support/images.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using Bytes = std::vector<uint8_t>;
using Convert = InFolder;

std::string flat_image(int red, int height = 2, int width = 2) {
  Bytes pixels;
  for (int i = 0; i < height * width; ++i)
    pixels.insert(pixels.end(), {static_cast<uint8_t>(red), 20, 30});
  return png_bytes(3, height, width, pixels);
}

void write_class(const std::string& folder, int count, int red) {
  for (int i = 0; i < count; ++i) write_file(cat(folder, '/', i, ".png"), flat_image(red));
}

std::string made(const std::string& arguments) {
  const Outcome outcome = shell("mini_data " + arguments);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome.out;
}

std::string refusal(const std::string& arguments) {
  const Outcome outcome = shell("mini_data " + arguments);
  EXPECT_NE(outcome.status, 0) << arguments;
  return outcome.error();
}

std::vector<float> labels_in(const std::string& database) {
  std::vector<float> labels;
  for (const auto& entry : records_in(database)) labels.push_back(entry.second.label.value());
  return labels;
}

std::vector<std::string> keys_in(const std::string& database) {
  std::vector<std::string> keys;
  for (const auto& entry : records_in(database)) keys.push_back(entry.first);
  return keys;
}

TEST_F(Convert, FoldersGiveASplitOfEachClassNamesAndAMeanThatALayerReads) {
  write_class("photos/dog", 20, 100);
  write_class("photos/cat", 10, 10);
  EXPECT_EQ(made("folders photos set --size 4x3 --val-share 0.2"),
            "set/train_lmdb: 24 records of shape [3, 4, 3]\n"
            "set/val_lmdb: 6 records of shape [3, 4, 3]\n"
            "set/classes.txt: 2 names: cat, dog\n"
            "set/mean.binaryproto: the mean of train_lmdb\n"
            "Mean of each channel: mean_value: [30, 20, 70]\n");
  EXPECT_EQ(shell("ls -A set; cat set/classes.txt").out,
            "classes.txt\nmean.binaryproto\ntrain_lmdb\nval_lmdb\ncat\ndog\n");
  EXPECT_THAT(labels_in("set/val_lmdb"), testing::UnorderedElementsAre(0, 0, 1, 1, 1, 1));
  const std::vector<float> labels = labels_in("set/train_lmdb");
  EXPECT_FALSE(std::is_sorted(labels.begin(), labels.end()));
  std::map<std::string, Planes> all = records_by_name("set/train_lmdb");
  all.merge(records_by_name("set/val_lmdb"));
  EXPECT_EQ(all.size(), 30);

  const Arrays out = forward(
      "type: 'Data' data_param { source: 'set/val_lmdb' batch_size: 1 } "
      "transform_param { mean_file: 'set/mean.binaryproto' }",
      {}, {.device = DeviceChoice::cpu}, 2);
  EXPECT_EQ(out.at("y0").values.front(), 0);
  EXPECT_EQ(out.at("y0").values.back(), out.at("y1").values[0] == 0 ? -60 : 30);
}

TEST_F(Convert, TheResultDependsOnTheSeedAndNotOnTheThreads) {
  for (int i = 0; i < 70; ++i)
    write_file(cat("photos/", i % 3, '/', i, ".png"), flat_image(i, 1 + i, 9));
  const auto sums = [](int threads, int seed) {
    return shell(cat("rm -rf set; OMP_NUM_THREADS=", threads,
                     " mini_data folders photos set --size 5 --seed ", seed,
                     " && cksum set/*.* set/*/data.mdb"))
        .out;
  };
  const std::string alone = sums(1, 0);
  EXPECT_THAT(alone, HasSubstr("set/val_lmdb/data.mdb"));
  EXPECT_EQ(sums(5, 0), alone);
  EXPECT_NE(sums(1, 1), alone);
}

TEST_F(Convert, FoldersAsPeopleKeepThem) {
  for (const char* image : {"2/a b.PNG", "10/deep/er/c.JPG", "caf\u00e9/no extension"})
    write_file("photos/"s + image, flat_image(1));
  for (const char* stray : {".DS_Store", "2/.DS_Store", "2/._a b.PNG", "2/Thumbs.db", "2/notes.txt",
                            "__MACOSX/2/a.png", ".ipynb_checkpoints/a.png", "README"}) {
    write_file("photos/"s + stray, "text");
  }
  std::filesystem::create_directory_symlink("..", "photos/10/deep/up");
  EXPECT_THAT(made("folders photos/ set/ --val-share 0 --keep-order"),
              StartsWith("Left out 2 stray files, such as photos/2/notes.txt\n"));
  EXPECT_THAT(keys_in("set/train_lmdb"),
              ElementsAre("0000000000_2/a b.PNG", "0000000001_10/deep/er/c.JPG",
                          "0000000002_caf\u00e9/no extension"));
  EXPECT_EQ(shell("ls set; cat set/classes.txt").out,
            "classes.txt\nmean.binaryproto\ntrain_lmdb\n2\n10\ncaf\u00e9\n");
}

TEST_F(Convert, FoldersThatAreNoClassesAreRefused) {
  write_class("all/train/a", 2, 1);
  write_class("all/train/b", 2, 1);
  write_class("all/val/b", 1, 1);
  EXPECT_EQ(
      refusal("folders all set"),
      "error[file-corrupt]: all holds the parts of a dataset, train and val, and not classes\n"
      "  file     all\n"
      "  help     give all/train as the source, with --val all/val\n");
  made("folders all/train set --val all/val");
  EXPECT_THAT(labels_in("set/val_lmdb"), ElementsAre(1));
  EXPECT_THAT(refusal("folders all/val new --val all/train"),
              HasSubstr("the class a is in all/train and not in all/val"));
  EXPECT_THAT(refusal("folders all/train/a new"), HasSubstr("all/train/a holds no folder"));
  EXPECT_THAT(refusal("folders all/val new"), HasSubstr("nothing is left for validation"));
  std::filesystem::create_directory("all/train/c");
  EXPECT_THAT(refusal("folders all/train new"), HasSubstr("all/train/c holds no image"));
  for (const char* flags : {"--size 0", "--size 3x", "--size 16385", "--size 2 --short-side 2",
                            "--val-share 1", "--val-share 0.5 --val all/val"}) {
    EXPECT_THAT(refusal("folders all/val new "s + flags), StartsWith("error[usage]")) << flags;
  }
}

TEST_F(Convert, JpegRecordsAreSmallerAndReadBackAsTheImages) {
  write_class("photos/dog", 2, 200);
  write_class("photos/cat", 2, 10);
  for (const std::string colour : {"", " --grey"}) {
    ASSERT_EQ(shell("rm -rf raw small").status, 0);
    made("folders photos raw --size 200x300 --val-share 0" + colour);
    made("folders photos small --size 200x300 --val-share 0 --jpeg 95" + colour);
    EXPECT_LT(std::filesystem::file_size("small/train_lmdb/data.mdb") * 4,
              std::filesystem::file_size("raw/train_lmdb/data.mdb"));
    const std::map<std::string, Planes> small = records_by_name("small/train_lmdb");
    for (const auto& [name, raw] : records_by_name("raw/train_lmdb")) {
      const Planes& read = small.at(name);
      ASSERT_EQ(std::tuple(read.shape, read.label), std::tuple(raw.shape, raw.label));
      for (int64_t i = 0; i < raw.shape.count(); i += 999) EXPECT_NEAR(read[i], raw[i], 2);
    }
  }
  EXPECT_EQ(refusal("folders photos set --jpeg 101"),
            "error[usage]: --jpeg cannot be 101\n  help     give a quality from 1 to 100\n");
  write_file("photos/cat/wide.png", flat_image(0, 1, 65501));
  EXPECT_THAT(refusal("folders photos set --jpeg 90"),
              StartsWith("error[record-invalid]: the image cannot be stored as a JPEG: "));
}

TEST_F(Convert, SizesThatDifferAreKeptAndGiveNoMeanImage) {
  write_file("photos/a/tall.png", flat_image(1, 12, 4));
  write_file("photos/a/wide.png", flat_image(1, 4, 6));
  EXPECT_THAT(made("folders photos set --val-share 0 --short-side 2 --grey"),
              HasSubstr("The sizes differ, so there is no mean image"));
  const std::map<std::string, Planes> records = records_by_name("set/train_lmdb");
  EXPECT_EQ(records.at("a/tall.png").shape, (Shape{1, 6, 2}));
  EXPECT_EQ(records.at("a/wide.png").shape, (Shape{1, 2, 3}));
  EXPECT_EQ(made("mean set/train_lmdb"), "Mean of each channel: mean_value: [15]\n");
  EXPECT_THAT(refusal("mean set/train_lmdb mean"), HasSubstr("has another size than the first"));
}

TEST_F(Convert, ABadImageIsNamedAndLeavesNothingOrIsSkipped) {
  write_class("photos/a", 3, 1);
  write_file("photos/a/z.gif", "GIF89a");
  EXPECT_EQ(refusal("folders photos set --val-share 0"),
            "error[record-invalid]: the GIF cannot be decoded whole: the file ends early\n"
            "  file     photos/a/z.gif\n"
            "  record   \"a/z.gif\" in photos\n"
            "  help     replace the image, or remove it from the dataset\n"
            "           --skip-bad leaves out such records\n");
  EXPECT_EQ(shell("ls").out, "photos\n");
  const Outcome outcome = shell("mini_data folders photos set --val-share 0 --skip-bad");
  EXPECT_THAT(outcome.err, HasSubstr("Skipped a/z.gif: the GIF cannot be decoded whole"));
  EXPECT_THAT(outcome.out, HasSubstr("Skipped 1 bad record"));
  EXPECT_EQ(records_in("set/train_lmdb").size(), 3);
}

// A limit on the size of files fails a write as a full disk does.
TEST_F(Convert, AFullDiskLeavesNothingWhicheverFileItHits) {
  write_class("photos/a", 2, 1);
  write_file("kept/mine", "text");
  for (const auto& [blocks, file] :
       {std::pair{1, "train_lmdb"}, {200, "train_lmdb"}, {800, "mean.binaryproto"}}) {
    for (const char* folder : {"set", "kept"}) {
      const Outcome outcome =
          shell(cat("ulimit -f ", blocks, "; mini_data folders photos ", folder, " --size 256"));
      EXPECT_EQ(outcome.status, 4);
      EXPECT_THAT(outcome.error(),
                  StartsWith(cat("error[io-error]: cannot write ", folder, '/', file, ':')));
      EXPECT_EQ(shell("ls; ls -A kept").out, "kept\nphotos\nmine\n");
    }
  }
}

TEST_F(Convert, NothingIsOverwrittenAndWhatAKilledRunLeftIsCleared) {
  write_class("photos/a", 2, 1);
  write_file("set.minitrain-part/train_lmdb/data.mdb", "half");
  made("folders photos set");
  EXPECT_THAT(refusal("folders photos set"),
              StartsWith("error[io-error]: set/train_lmdb exists already"));
  write_file("own/classes.txt", "mine");
  EXPECT_THAT(refusal("folders photos own"), HasSubstr("own/classes.txt exists already"));
  EXPECT_EQ(shell("ls").out, "own\nphotos\nset\n");
  const StagedFolder running("busy");
  EXPECT_THAT(refusal("folders photos busy"), HasSubstr("another process is making busy"));
}

TEST_F(Convert, AMisspeltVerbIsNamed) {
  EXPECT_EQ(refusal("folder photos set"),
            "error[usage]: there is no verb folder\n  help     did you mean folders?\n");
}

TEST_F(Convert, ProgressShowsOnATerminalAndNotInAPipe) {
  write_class("photos/a", 1, 1);
  write_class("photos/a/more", 1, 2);
  EXPECT_EQ(shell("mini_data folders photos piped").err, "");
  if (!has_terminals()) GTEST_SKIP() << "no pseudo-terminal can be opened";
  EXPECT_THAT(shell("script -qec 'mini_data folders photos shown' /dev/null </dev/null").out,
              StartsWith("\r\x1b[K\x1b[?7lLooking through: 0 of 2\x1b[?7h\r\x1b[K"
                         "\r\x1b[K\x1b[?7lConverting: 0 of 2\x1b[?7h\r\x1b[K"));
}

TEST_F(Convert, AListHasNumbersOrNames) {
  write_class("images", 3, 1);
  write_file("numbers.txt", "0.png 2\n1.png 0\n2.png 2.0\n");
  made("list numbers.txt a --root images --val-share 0 --keep-order");
  EXPECT_THAT(labels_in("a/train_lmdb"), ElementsAre(2, 0, 2));
  EXPECT_EQ(read_file("a/classes.txt", "list"), "0\n1\n2\n");

  write_file("images/names.txt", "0.png sea lion\n1.png ant\n");
  write_file("images/val.txt", "2.png sea lion\n");
  made("list images/names.txt b --val images/val.txt --keep-order");
  EXPECT_THAT(labels_in("b/train_lmdb"), ElementsAre(1, 0));
  EXPECT_THAT(labels_in("b/val_lmdb"), ElementsAre(1));

  write_file("order.txt", "sea lion\nant\n");
  made("list images/names.txt c --classes order.txt --val-share 0 --keep-order");
  EXPECT_THAT(labels_in("c/train_lmdb"), ElementsAre(0, 1));
  EXPECT_EQ(refusal("list numbers.txt d --classes order.txt"),
            "error[label-out-of-range]: label 2 is outside [0, 2)\n"
            "  file     numbers.txt:1\n"
            "  help     labels count from 0, and order.txt has 2 names\n");
  EXPECT_THAT(
      refusal("list images/val.txt d --val images/names.txt"),
      HasSubstr("the class ant is not in the training list\n  file     images/names.txt:2"));
  EXPECT_THAT(refusal("list numbers.txt d"), HasSubstr("with --root"));
  write_file("fraction.txt", "0.png 0.5\n");
  EXPECT_THAT(refusal("list fraction.txt d"), StartsWith("error[index-not-integer]: label 0.5"));
}

TEST_F(Convert, CsvGivesVectorsUnderTheImagesKeys) {
  std::string table = "x,file,y,note\n";
  for (int i = 0; i < 10; ++i) {
    write_file(cat(i, ".png"), flat_image(i));
    table += cat(i, ".5,", i, ".png,", -i, ",fine\n");
  }
  write_file("table.csv", table);
  EXPECT_THAT(refusal("csv table.csv set"), HasSubstr("column note holds \"fine\""));
  made("csv table.csv set --columns y,1 --val-share 0.3");
  EXPECT_EQ(read_file("set/classes.txt", "list"), "y\nx\n");
  for (const std::string part : {"set/train", "set/val"}) {
    ASSERT_EQ(keys_in(part + "_lmdb"), keys_in(part + "_labels_lmdb"));
    const std::map<std::string, Planes> labels = records_by_name(part + "_labels_lmdb");
    for (const auto& [name, image] : records_by_name(part + "_lmdb")) {
      const float i = image.bytes.back();
      EXPECT_THAT(labels.at(name).floats, ElementsAre(-i, i + 0.5));
    }
  }
  EXPECT_THAT(made("inspect set"), HasSubstr("  labels  2 columns\n        0 y -"));
}

TEST_F(Convert, MasksKeepTheirIndicesAndAreNeverInterpolated) {
  write_file("images/a.jpg", flat_image(1));
  write_file("images/b.png", flat_image(2));
  write_file("masks/a.png", png_in({PNG_COLOR_TYPE_PALETTE}, 2, 2, {0, 20, 255, 3}));
  write_file("masks/b.PNG", png_in({PNG_COLOR_TYPE_PALETTE, 2}, 2, 2, {3, 2, 1, 0}));
  made("pairs images masks set --size 2x5 --val-share 0");
  EXPECT_EQ(keys_in("set/train_lmdb"), keys_in("set/train_labels_lmdb"));
  const std::map<std::string, Planes> masks = records_by_name("set/train_labels_lmdb");
  EXPECT_EQ(masks.at("a.jpg").bytes, (Bytes{0, 0, 20, 20, 20, 255, 255, 3, 3, 3}));
  EXPECT_EQ(masks.at("b.png").bytes, (Bytes{3, 3, 2, 2, 2, 1, 1, 0, 0, 0}));
  EXPECT_EQ(shell("tail -1 set/classes.txt").out, "20\n");
  EXPECT_THAT(made("inspect set"), HasSubstr("labels  6 from 0 to 255, counted in pixels"));

  write_file("both/a.png", flat_image(1));
  write_file("both/a_mask.png", png_in({PNG_COLOR_TYPE_GRAY, 16}, 2, 2, {0, 1, 256, 700}));
  made("pairs both both deep --mask-suffix _mask --val-share 0");
  EXPECT_THAT(records_in("deep/train_labels_lmdb")[0].second.floats, ElementsAre(0, 1, 256, 700));
}

TEST_F(Convert, AMaskThatCannotBeRightIsRefused) {
  write_file("images/a.png", flat_image(1, 1, 2));
  const auto with_mask = [](const std::string& bytes) {
    write_file("masks/a.png", bytes);
    return refusal("pairs images masks set --val-share 0");
  };
  EXPECT_THAT(with_mask(flat_image(1, 1, 2)),
              HasSubstr("the mask holds colours and not class numbers"));
  EXPECT_THAT(with_mask(jpeg_bytes(1, 2, Bytes(6))), HasSubstr("the mask is a JPEG"));
  EXPECT_THAT(with_mask(png_bytes(1, 1, 1, {0})), HasSubstr("the mask is 1x1, and its image 1x2"));
  EXPECT_THAT(with_mask(png_bytes(1, 2, 1, {0, 0})), HasSubstr("EXIF"));
  write_file("images/b.png", flat_image(1));
  EXPECT_THAT(with_mask(png_bytes(1, 1, 2, {0, 0})),
              StartsWith("error[file-missing]: images/b.png has no mask"));
  EXPECT_THAT(made("pairs images masks set --val-share 0 --skip-bad"),
              StartsWith("Skipped: images/b.png has no mask\nset/train_lmdb: 1 record"));
}

TEST_F(Convert, ArraysInEitherLayoutWithClassesVectorsOrMasks) {
  Array images = Array::zeros({2, 5, 1, 3});
  for (int i = 0; i < 30; ++i) images.values[i] = static_cast<float>(i);
  write_npy("x.npy", images);
  const auto convert = [](const Array& labels, const std::string& flags) {
    write_npy("y.npy", labels);
    std::filesystem::remove_all("set");
    made("npy x.npy set --labels y.npy --val-share 0 --keep-order " + flags);
    return records_in("set/train_lmdb")[0].second;
  };
  const Planes last = convert({{2}, {4, 1}}, "--bgr");
  EXPECT_EQ(last.shape, (Shape{3, 5, 1}));
  EXPECT_THAT(last.floats, ElementsAre(2, 5, 8, 11, 14, 1, 4, 7, 10, 13, 0, 3, 6, 9, 12));
  EXPECT_THAT(labels_in("set/train_lmdb"), ElementsAre(4, 1));
  EXPECT_EQ(convert({{2}, {0.5, 1}}, "--layout nchw").shape, (Shape{5, 1, 3}));
  EXPECT_THAT(records_in("set/train_labels_lmdb")[0].second.floats, ElementsAre(0.5));
  convert(Array::zeros({2, 5, 1}), "");
  EXPECT_EQ(records_in("set/train_labels_lmdb")[0].second.shape, (Shape{1, 5, 1}));

  write_npy("y.npy", Array::zeros({3}));
  EXPECT_THAT(refusal("npy x.npy new --labels y.npy"), HasSubstr("for each of the 2 records"));
  write_npy("x.npy", Array::zeros({2, 3, 8, 3}));
  EXPECT_THAT(refusal("npy x.npy new"), HasSubstr("--layout nchw or nhwc"));
  write_npy("x.npy", {{2, 1}, {0, NAN}});
  EXPECT_THAT(refusal("npy x.npy new"), StartsWith("error[non-finite]: row 1 of x.npy holds NaN"));
}

TEST_F(Convert, CifarTenAndHundred) {
  const std::string pixels =
      std::string(1024, 'r') + std::string(1024, 'g') + std::string(1024, 'b');
  for (char k = 1; k <= 5; ++k)
    write_file(cat("ten/data_batch_", +k, ".bin"), k + pixels + k + pixels);
  write_file("ten/test_batch.bin", '\x09' + pixels);
  write_file("ten/batches.meta.txt", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n");
  made("cifar ten a --keep-order");
  EXPECT_THAT(labels_in("a/train_lmdb"), ElementsAre(1, 1, 2, 2, 3, 3, 4, 4, 5, 5));
  EXPECT_EQ(records_by_name("a/val_lmdb").at("test_batch.bin:0").bytes,
            Bytes(pixels.begin(), pixels.end()));
  EXPECT_EQ(shell("wc -l <a/classes.txt").out, "10\n");
  made("cifar ten b --val-share 0.5 --bgr");
  EXPECT_EQ(records_in("b/val_lmdb").size(), 5);
  EXPECT_EQ(records_in("b/val_lmdb")[0].second.bytes[0], 'b');

  for (const char* file : {"hundred/train.bin", "hundred/test.bin"})
    write_file(file, "\x13\x63" + pixels);
  made("cifar hundred c");
  made("cifar hundred d --coarse");
  EXPECT_THAT(labels_in("c/val_lmdb"), ElementsAre(99));
  EXPECT_THAT(labels_in("d/val_lmdb"), ElementsAre(19));

  write_file("ten/test_batch.bin", '\x0a' + pixels);
  EXPECT_THAT(refusal("cifar ten e"), HasSubstr("has label 10 in record 0, outside [0, 10)"));
  write_file("ten/test_batch.bin", pixels);
  EXPECT_THAT(refusal("cifar ten e"), HasSubstr("has 3072 bytes, and a record has 3073"));
  write_file("python/data_batch_1", "pickle");
  EXPECT_THAT(refusal("cifar python e"), HasSubstr("CIFAR's Python version"));
}

TEST_F(Convert, TheMeanOfAnyDataset) {
  write_lmdb("lmdb", 2, [](int i) {
    return Record{{{2, 1, 2}, {0, 2, 4, static_cast<float>(i)}}};
  });
  EXPECT_EQ(
      made("mean lmdb mean.binaryproto"),
      "Mean of each channel: mean_value: [1, 2.25]\nmean.binaryproto: the mean of 2 records\n");
  EXPECT_EQ(read_blob_file("mean.binaryproto", "mean"), (Array{{1, 2, 1, 2}, {0, 2, 4, 0.5}}));
}

TEST_F(Convert, InspectCountsAndDrawsEvenWhenARecordIsBad) {
  write_class("photos/cat", 1, 10);
  write_class("photos/horse", 5, 100);
  made("folders photos set --val-share 0.1");
  EXPECT_EQ(made("inspect set"),
            "set/train_lmdb: 5 records\n"
            "  shapes  5 of [3, 2, 2] bytes\n"
            "  values  10 to 100, mean 44\n"
            "  labels  2 from 0 to 1\n"
            "        0 cat   1 ##########\n"
            "        1 horse 4 ########################################\n"
            "set/val_lmdb: 1 record\n"
            "  shapes  1 of [3, 2, 2] bytes\n"
            "  values  20 to 100, mean 50\n"
            "  labels  1 from 1 to 1\n"
            "        0 cat   0\n"
            "        1 horse 1 ########################################\n"
            "Contact sheet: contact_sheet.png\n");
  const Image sheet = decode_image(read_file("contact_sheet.png", "sheet"), Colour::colour);
  ASSERT_EQ(sheet.shape(), (Shape{3, 118, 504}));
  EXPECT_EQ(sheet.storage[(50 * 504 + 50) * 3 + 2], 10);
  EXPECT_EQ(sheet.storage[(50 * 504 + 150) * 3 + 2], 100);

  write_lmdb("lmdb", 2, [](int i) { return Record{{{1, 1, 1}, {i == 0 ? NAN : 1}}, 0, true}; });
  const Outcome outcome = shell("mini_data inspect lmdb --sheet bad.png");
  EXPECT_THAT(outcome.out, StartsWith("lmdb: 2 records, 1 bad\n"));
  EXPECT_THAT(outcome.error(), HasSubstr("the record holds NaN\n  record   \"record000\" in lmdb"));
  EXPECT_TRUE(std::filesystem::exists("bad.png"));
}

}  // namespace
}  // namespace mini
