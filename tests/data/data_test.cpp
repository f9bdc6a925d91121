#include <leveldb/db.h>
#include <zlib.h>

#include <filesystem>
#include <set>

#include "core/base/files.h"
#include "core/data/image_source.h"
#include "core/formats/database.h"
#include "core/formats/npy.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"
#include "tools/convert/converters.h"

namespace mini {
namespace {

using namespace std::string_literals;

MINI_ON_EACH_DEVICE(DataLayers);
using Datasets = InFolder;

const Settings kCpu{.device = DeviceChoice::cpu, .deterministic = true};

// Channel c, row y and column x hold 100c + 10y + x.
Record numbered(int i) {
  Record record{Array::zeros({2, 4, 5}), static_cast<float>(i)};
  for (int k = 0; k < 40; ++k)
    record.values.values[k] =
        static_cast<float>(k / 20 * 100 + k / 5 % 4 * 10 + k % 5);  // NOLINT(*-integer-division)
  return record;
}

TEST_P(DataLayers, WrapRoundCropTheCentreAndSubtractTheMean) {
  write_lmdb("lmdb", 3, numbered);
  const Arrays out = forward(
      "type: 'Data' phase: TEST data_param { source: 'lmdb' batch_size: 4 } "
      "transform_param { crop_size: 2 mean_value: [1, 100] scale: 2 }",
      {}, settings(), 2);
  EXPECT_EQ(out.at("y1").values, (std::vector<float>{0, 1, 2, 0}));
  EXPECT_EQ(std::vector(out.at("y0").values.begin(), out.at("y0").values.begin() + 8),
            (std::vector<float>{20, 22, 40, 42, 22, 24, 42, 44}));
}

TEST_P(DataLayers, ReachEveryCropBothWaysRound) {
  write_lmdb("lmdb", 1, numbered);
  const Array crops = forward(
                          "type: 'Data' data_param { source: 'lmdb' batch_size: 300 } "
                          "transform_param { crop_size: 3 mirror: true }",
                          {}, settings())
                          .at("y0");
  std::set<std::pair<float, float>> seen;
  for (size_t i = 0; i < crops.values.size(); i += 18) {
    const float* crop = &crops.values[i];
    ASSERT_EQ(crop[17], crop[2] + 120);
    seen.emplace(crop[0], crop[2]);
  }
  EXPECT_EQ(seen.size(), 2 * 3 * 2);
}

TEST_P(DataLayers, DecodeColourAsBgrWhateverTheFileHolds) {
  write_file("rgb.png", png_bytes(3, 1, 2, {1, 2, 3, 4, 5, 6}));
  write_file("grey one.png", png_bytes(1, 1, 2, {7, 8}));
  write_file("alpha.jpg", png_bytes(4, 1, 2, {1, 2, 3, 0, 4, 5, 6, 9}));
  write_file("list.txt", "\xef\xbb\xbfrgb.png 0\r\n\r\ngrey one.png\t1  \r\n\"alpha.jpg\" 2");
  const Arrays out = forward(
      "type: 'ImageData' image_data_param { source: 'list.txt' batch_size: 3 }", {}, settings(), 2);
  EXPECT_EQ(out.at("y0"),
            (Array{{3, 3, 1, 2}, {3, 6, 2, 5, 1, 4, 7, 8, 7, 8, 7, 8, 3, 6, 2, 5, 1, 4}}));
  EXPECT_EQ(out.at("y1").values, (std::vector<float>{0, 1, 2}));
}

TEST_P(DataLayers, ReadHdf5AcrossFilesAndNameABadRow) {
  write_hdf5("a.h5", {{"y0", {{2, 1}, {1, 2}}}});
  write_hdf5("b.h5", {{"y0", {{2, 1}, {3, NAN}}}});
  write_file("list.txt", "a.h5\nb.h5\n");
  const auto read = [](int rows) {
    return forward(
        cat("type: 'HDF5Data' hdf5_data_param { source: 'list.txt' batch_size: ", rows, " }"), {},
        settings());
  };
  EXPECT_EQ(read(3).at("y0").values, (std::vector<float>{1, 2, 3}));
  EXPECT_EQ(error_from([&] { read(4); }).record, "b.h5:1");
}

TEST(RecordOrder, ShufflesEachEpochIntoAnotherPermutation) {
  for (const int64_t size : {1, 2, 5, 64, 65, 1000}) {
    std::vector<int64_t> epochs[2];
    for (int64_t i = 0; i < 2 * size; ++i)
      epochs[i / size].push_back(RecordOrder{.shuffle = true}.record(i, size));
    const std::set<int64_t> seen(epochs[1].begin(), epochs[1].end());
    EXPECT_EQ(std::tuple(std::ssize(seen), *seen.begin(), *seen.rbegin()),
              std::tuple(size, 0, size - 1));
    EXPECT_TRUE(size < 64 || epochs[0] != epochs[1]);
  }
}

TEST(Images, DecodeWholeOrNotAtAll) {
  std::vector<uint8_t> pixels;
  for (int i = 0; i < 32 * 32; ++i)
    pixels.insert(pixels.end(), {200, static_cast<uint8_t>(i % 32 * 4), 20});
  for (const std::string& file : {jpeg_bytes(32, 32, pixels), png_bytes(3, 32, 32, pixels)}) {
    EXPECT_NEAR(decode_image(file, Colour::as_stored).storage[2], 200, 3);
    EXPECT_NEAR(decode_image(file, Colour::grey).storage[0], 62, 2);
    for (size_t size = 0; size < file.size() - 20; size += 7) {
      EXPECT_EQ(error_from([&] { decode_image(file.substr(0, size), Colour::colour); }).code,
                Code::record_invalid)
          << size;
    }
  }
}

TEST(Images, ResizeWithHalfPixelCentres) {
  EXPECT_EQ(resize_image(decode_image(png_bytes(1, 1, 2, {0, 100}), Colour::grey), 1, 4).storage,
            (std::vector<uint8_t>{0, 25, 75, 100}));
}

TEST_F(Datasets, AListNamesItsBadLineAndItsMissingImage) {
  write_file("a.png", png_bytes(1, 1, 1, {0}));
  const auto read = [](const char* list) {
    write_file("list.txt", list);
    return error_text([] {
      forward("type: 'ImageData' image_data_param { source: 'list.txt' batch_size: 2 }", {}, kCpu);
    });
  };
  EXPECT_EQ(read("a.png 0\n\na.png;1\n"),
            "error[config-syntax]: the line \"a.png;1\" does not end in a space and a label\n"
            "  layer    it (ImageData), list.txt:3\n"
            "  help     write every line in the same way: a path, then its label as a number\n");
  EXPECT_EQ(read("a.png 0\nA.png 1\n"),
            "error[record-invalid]: the image A.png does not exist\n"
            "  layer    it (ImageData), net.prototxt:1\n"
            "  when     train iteration 0\n"
            "  record   \"A.png\" in list.txt\n"
            "  because  it is listed at list.txt:2\n"
            "  help     did you mean a.png?\n");
}

TEST_F(Datasets, TextOpensAsPeopleSaveIt) {
  for (const std::string& saved : {"\xc3\xa9\nb"s, "\xef\xbb\xbf\xc3\xa9\r\nb"s,
                                   "\xff\xfe\xe9\0\r\0\n\0b\0"s, "\xfe\xff\0\xe9\0\r\0b"s}) {
    write_file("text", saved);
    EXPECT_EQ(read_text("text", "text"), "\xc3\xa9\nb");
  }
}

TEST_F(Datasets, AnLmdbThatIsEmptyCutShortOrAbsentIsRefused) {
  write_lmdb("empty", 0, numbered);
  write_lmdb("cut", 500, numbered);
  std::filesystem::resize_file("cut/data.mdb", 3 * size_t{4096});
  EXPECT_EQ(error_from([] { open_database("empty"); }).message, "the dataset empty has no records");
  EXPECT_EQ(error_from([] { open_database("cut"); }).code, Code::file_corrupt);
  EXPECT_EQ(error_from([] { open_database("."); }).message, ". is neither an LMDB nor a LevelDB");
  EXPECT_EQ(error_from([] { open_database("empt"); }).help, "did you mean empty?");
}

TEST_F(Datasets, ALevelDbOpensTwiceAtOnceAndIsLeftAsItWas) {
  leveldb::Options options;
  options.create_if_missing = true;
  leveldb::DB* db = nullptr;
  ASSERT_TRUE(leveldb::DB::Open(options, "level", &db).ok());
  db->Put({}, "b", "second");
  db->Put({}, "a", "first");
  delete db;
  const std::string before = shell("cksum level/*").out;
  const std::unique_ptr<Database> one = open_database("level");
  std::string storage;
  EXPECT_EQ(open_database("level")->key(0), "a");
  EXPECT_EQ(one->value(1, storage), "second");
  EXPECT_EQ(shell("cksum level/*").out, before);
}

TEST_F(Datasets, IdxConvertsGzippedOrNotAndLeavesNothingWhenItFails) {
  const std::string images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02\x01\x02\x03\xff"s;
  gzFile zipped = gzopen("images.gz", "wb");
  gzwrite(zipped, images.data(), static_cast<unsigned>(images.size()));
  gzclose(zipped);
  write_file("labels", "\0\0\x0b\x01\0\0\0\x02\0\x07\x01\x2c"s);
  EXPECT_EQ(convert_idx("images.gz", "labels", "lmdb").shape, (Shape{1, 1, 2}));
  const Arrays out =
      forward("type: 'Data' data_param { source: 'lmdb' batch_size: 2 }", {}, kCpu, 2);
  EXPECT_EQ(out.at("y0").values, (std::vector<float>{1, 2, 3, 255}));
  EXPECT_EQ(out.at("y1").values, (std::vector<float>{7, 300}));

  EXPECT_EQ(error_from([] { convert_idx("images.gz", "labels", "lmdb"); }).message,
            "lmdb exists already");
  EXPECT_EQ(error_from([] { convert_idx("labels", "images.gz", "new"); }).code,
            Code::shape_mismatch);
  write_file("cut", images.substr(0, images.size() - 1));
  EXPECT_EQ(error_from([] { convert_idx("cut", "labels", "new"); }).code, Code::file_corrupt);
  EXPECT_EQ(shell("ls").out, "cut\nimages.gz\nlabels\nlmdb\n");
}

TEST_F(Datasets, TextBecomesContextsAndTheirNextCharacters) {
  std::string text;
  for (int i = 0; i < 25; ++i) text += "ab\xc3\xa9\xe2\x82\xac";
  write_file("text", text);
  const ConvertedText made =
      convert_text({.files = {"text"}, .folder = "out", .context = 2, .test_share = 0.2});
  EXPECT_EQ(std::tuple(made.train_records, made.test_records), std::tuple(78, 20));
  EXPECT_NEAR(made.unigram_entropy, std::log(4), 1e-9);
  EXPECT_EQ(read_file("out/vocabulary.txt", "list"), "U+0061\nU+0062\nU+00E9\nU+20AC\n");
  const Arrays out =
      forward("type: 'Data' data_param { source: 'out/train_lmdb' batch_size: 78 }", {}, kCpu, 2);
  for (size_t i = 0; i < 78; ++i)
    EXPECT_EQ(out.at("y1").values[i], std::fmod(out.at("y0").values[2 * i + 1] + 1, 4));
  write_file("latin1", "ok\nca\xe9 ");
  EXPECT_EQ(error_from([] { convert_text({.files = {"latin1"}, .folder = "other"}); }).where.str(),
            "latin1:2");
}

TEST_F(Datasets, NpyKeepsShapesAndReadsOtherTypesAndOrders) {
  for (const Array& array : {Array{{}, {3}}, Array{{2}, {1, -2}}, Array{{1, 2, 1}, {0.5, 7}}}) {
    write_npy("a.npy", array);
    EXPECT_EQ(read_npy("a.npy"), array);
  }
  const auto read = [](const std::string& header, const std::string& data) {
    write_file("b.npy",
               "\x93NUMPY\x01\0"s + static_cast<char>(header.size()) + '\0' + header + data);
    return read_npy("b.npy");
  };
  EXPECT_EQ(read("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }", "\1\4\2\5\3\6"),
            (Array{{2, 3}, {1, 2, 3, 4, 5, 6}}));
  EXPECT_EQ(read("{'descr': '>i2', 'fortran_order': False, 'shape': (1,), }", "\xff\xfe").values[0],
            -2);
  EXPECT_EQ(read("{'descr': '<f2', 'fortran_order': False, 'shape': (1,), }", "\0\xbe"s).values[0],
            -1.5);
  EXPECT_EQ(error_from([&] {
              read("{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }", "1234");
            }).message,
            "the array claims the shape [2] and holds 1 value");
  EXPECT_EQ(error_from([&] {
              read("{'descr': '|O', 'fortran_order': False, 'shape': (1,), }", "x");
            }).code,
            Code::file_corrupt);
}

}  // namespace
}  // namespace mini
