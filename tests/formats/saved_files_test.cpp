// Files as people save them give the clean file's result, or a message that names the cause.
#include <gmock/gmock.h>
#include <png.h>
#include <turbojpeg.h>

#include "core/base/encoding.h"
#include "core/base/files.h"
#include "core/config/prototxt.h"
#include "core/formats/image_table.h"
#include "tests/support/datasets.h"
#include "tests/support/images.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using Bytes = std::vector<uint8_t>;
using Saved = InFolder;

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

// The text may hold one letter beyond ASCII, the e with an acute accent.
std::vector<std::string> ways_to_save(const std::string& text) {
  const std::string crlf = replaced(text, "\n", "\r\n");
  std::string little;
  std::string big;
  for (const char c : replaced(crlf, "\u00e9", "\xe9")) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  return {text,
          crlf,
          replaced(text, "\n", "\r"),
          "\ufeff" + crlf,
          "\xff\xfe" + little,
          "\xfe\xff" + big,
          "\n" + replaced(text, "\n", " \n\t\n"),
          text.substr(0, text.size() - 1)};
}

ImageTable table_from(const std::string& text, Labels labels) {
  write_file("table", text);
  return read_image_table({.path = "table", .labels = labels});
}

std::vector<std::string> paths_in(const ImageTable& table) {
  std::vector<std::string> paths;
  for (const ImageTable::Row& row : table.rows) paths.push_back(row.path);
  return paths;
}

TEST_F(Saved, ListsInEveryFormAndEncoding) {
  const std::string clean = "a b.JPG 0\nsub/caf\u00e9 2.png 12\n";
  for (const std::string& form : {
           clean,
           "a b.JPG\t0\nsub/caf\u00e9 2.png\t\t12\n"s,
           "a b.JPG   0\nsub\\caf\u00e9 2.png\t12\n"s,
           "a b.JPG,0\nsub/caf\u00e9 2.png, 12\n"s,
           "\"a b.JPG\";\"0\";;\n;;;\n\"sub/caf\u00e9 2.png\";12,0;;\n"s,
           "file label\n" + clean,
           "Photos of 2024\n\nimage class\n" + clean,
           "# made by hand\n" + clean + "# the end\n",
           "sep=;\nMy photos;\nDatei;Klasse\na b.JPG;0\nsub/caf\u00e9 2.png;12\n"s,
           ",path,label\n0,a b.JPG,0\n1,sub/caf\u00e9 2.png,12\n"s,
           "label,path,width\n0,a b.JPG,640\n12,sub/caf\u00e9 2.png,480\n"s,
       }) {
    for (const std::string& file : ways_to_save(form)) {
      SCOPED_TRACE(testing::PrintToString(file));
      const ImageTable table = table_from(file, Labels::number);
      EXPECT_THAT(paths_in(table), ElementsAre("a b.JPG", "sub/caf\u00e9 2.png"));
      EXPECT_THAT(table.values, ElementsAre(0, 12));
    }
  }
}

TEST_F(Saved, TablesInEveryFormAndEncoding) {
  for (const char* form : {
           "file,x,y\n\"a,b.png\",1.5,-2\ncaf\u00e9.png,0.25,1e3\n",
           "Points, as of May\nfile;x;y\na,b.png;1,5;-2\ncaf\u00e9.png;0,25;1E+03\n",
           "file\tx\ty\na,b.png\t1,5\t-2\ncaf\u00e9.png\t0,25\t1000\n",
           "file,x,y\n\"a,b.png\",\"1,5\",-2\ncaf\u00e9.png,\"0,25\",1000\n",
           "file,x,y\n,mm,mm\n\"a,b.png\",1.5,-2\ncaf\u00e9.png,0.25,1e3\n",
           "file x y\na,b.png 1.5 -2\ncaf\u00e9.png  .25  +1000\n",
           "file,x,y\n\"a,b.png\",1.5,-2\nfile,x,y\ncaf\u00e9.png,0.25,1000\n",
       }) {
    for (const std::string& file : ways_to_save(form)) {
      SCOPED_TRACE(testing::PrintToString(file));
      const ImageTable table = table_from(file, Labels::vector);
      EXPECT_THAT(paths_in(table), ElementsAre("a,b.png", "caf\u00e9.png"));
      EXPECT_THAT(table.values, ElementsAre(1.5, -2, 0.25, 1000));
      EXPECT_THAT(table.names, ElementsAre("x", "y"));
    }
  }
}

TEST_F(Saved, WhatATableLeavesInDoubtIsRefusedWithItsLine) {
  for (const auto& [text, line, message] : std::vector<std::tuple<std::string, int, const char*>>{
           {"file,x,y\na.png,1,5,2,5\n", 2,
            "the line has 5 fields, and the header on line 1 has 3"},
           {"a.png,1,2\nb.png,1,5,2\n", 2, "has more fields than the first"},
           {"a.png,1,2\nb.png,,2\n", 2, "column 2 is empty"},
           {"a.png,1,2\nb.png,1\n", 2, "column 3 is empty"},
           {"a.png;1,5\nb.png;1.500\n", 2, "has another decimal mark than 1,5 on line 1"},
           {"a.png;1.500\nb.png;2\n", 1, "the number 1.500 may have decimals or thousands"},
           {"a.png,1\nb.png,#N/A\n", 2, "holds \"#N/A\", which is not a finite number"},
           {"a.png,1\nb.png,1e39\n", 2, "not a finite number"},
           {"a.png\nb.png,1\n", 1, "does not end in a comma and a label"},
           {"PK\3\4\0\0"s, 0, "is not a text file"},
           {"\xff\xfe"
            "a\0b"s,
            0, "starts as UTF-16, and does not go on as such"},
           {" \r\n", 0, "is empty"},
       }) {
    const Error error = error_from([&file = text] { table_from(file, Labels::vector); });
    EXPECT_THAT(error.message, HasSubstr(message));
    EXPECT_EQ(error.where.line, line) << message;
  }
}

TEST_F(Saved, NoEncodingIsGuessed) {
  EXPECT_EQ(error_text([] { table_from("a.png 0\ncaf\xe9.png 1\n", Labels::number); }),
            "error[file-corrupt]: the text is not UTF-8\n"
            "  file     table:2\n"
            "  help     save it as UTF-8; in Excel, that is \"CSV UTF-8\"\n");
  for (const std::string& wide : {"n\0e\0t\0:\0"s, "\xff\xfe\0\0n\0\0\0e\0\0\0"s}) {
    EXPECT_THAT(error_from([&] { table_from(wide, Labels::number); }).help, HasSubstr("UTF-8"));
    EXPECT_THAT(error_from([&] { read_prototxt(Prototxt::solver, "table"); }).help,
                HasSubstr("UTF-8"));
  }
  write_file("solver", "# caf\xe9\nbase_lr: 0.5");
  EXPECT_EQ(read_prototxt(Prototxt::solver, "solver").real("base_lr"), 0.5);
}

TEST(Names, FoldInAnyScriptAndFormButForSingleLetters) {
  EXPECT_EQ(folded_name("\u00c9CLAIR"), folded_name("e\u0301clair"));
  EXPECT_EQ(folded_name("\uff43\uff41\uff54"), "cat");
  EXPECT_EQ(folded_name("e\u0301"), "\u00e9");
  EXPECT_NE(folded_name("\u0416"), folded_name("\u0436"));
  EXPECT_NE(folded_name("peche"), folded_name("p\u00eache"));
}

TEST_F(Saved, APrototxtInEveryEncoding) {
  for (const std::string& file :
       ways_to_save("# caf\u00e9\nnet:\t'caf\u00e9 1';\nbase_lr: 0.5,\n")) {
    write_file("solver", file);
    const Options solver = read_prototxt(Prototxt::solver, "solver");
    EXPECT_EQ(solver.text("net"), "caf\u00e9 1");
    EXPECT_EQ(solver.real("base_lr"), 0.5);
  }
}

TEST_F(Saved, WhatAPrototxtCannotHoldIsNamed) {
  for (const auto& [text, message] : std::vector<std::pair<const char*, const char*>>{
           {"base_lr: 0,5", "this line has a number with a decimal comma"},
           {"base_lr: 0,009\n", "this line has a number with a decimal comma"},
           {"\nMy first solver\nbase_lr: 1", "the file starts with the title \"My first solver\""},
           {"net: 'C:\\data\\net'",
            "this line has a backslash, which starts an escape in a prototxt"},
           {"{\\rtf1\\ansi base_lr: 1}", "this is rich text, not a prototxt"},
           {"gamma: 1\n\ufeffbase_lr: 1", "this line has an invisible character"},
       }) {
    write_file("solver", text);
    EXPECT_THAT(error_from([] { read_prototxt(Prototxt::solver, "solver"); }).message,
                HasSubstr(message));
  }
}

TEST_F(Saved, APathThatIsSpeltForAnotherSystemSaysSo) {
  write_file("cafe\u0301.png", "");
  const auto help = [](const char* path) {
    return error_from([&] { require_exists(path, "file"); }).help;
  };
  EXPECT_THAT(help("data\train"), HasSubstr("forward slashes"));
  EXPECT_THAT(help("caf\xe9.png"), HasSubstr("not UTF-8"));
  EXPECT_THAT(help("caf\u00e9.png"), HasSubstr("another Unicode form"));
}

TEST(SavedImages, EveryFormOfPngGivesTheSamePixels) {
  for (const auto& [form, samples] : std::vector<std::pair<PngForm, std::vector<int>>>{
           {{PNG_COLOR_TYPE_GRAY}, {255, 170}},
           {{PNG_COLOR_TYPE_GRAY, 2}, {3, 2}},
           {{PNG_COLOR_TYPE_GRAY, 16}, {65535, 170 * 257}},
           {{PNG_COLOR_TYPE_GRAY_ALPHA}, {255, 0, 170, 9}},
           {{PNG_COLOR_TYPE_PALETTE}, {0, 85}},
           {{PNG_COLOR_TYPE_RGB, 8, true}, {255, 255, 255, 170, 170, 170}},
           {{PNG_COLOR_TYPE_RGB_ALPHA, 16}, {65535, 65535, 65535, 0, 43690, 43690, 43690, 1}},
       }) {
    const std::string file = png_in(form, 1, 2, samples);
    const Planes colour = Planes::of(decode_image(file, Colour::colour));
    const Planes grey = Planes::of(decode_image(file, Colour::grey));
    for (int i = 0; i < 6; ++i) EXPECT_EQ(colour[i], i % 2 == 0 ? 255 : 170);
    EXPECT_EQ(std::pair(grey[0], grey[1]), std::pair(255.0F, 170.0F));
  }
}

TEST(SavedImages, EveryFormOfJpegGivesTheSameColour) {
  const auto near = [](int level) {
    return testing::AllOf(testing::Ge(level - 2), testing::Le(level + 2));
  };
  for (const std::string& file : {jpeg_in(TJPF_RGB, 0, 1, 1, {100, 50, 20}),
                                  jpeg_in(TJPF_RGB, TJFLAG_PROGRESSIVE, 1, 1, {100, 50, 20}),
                                  jpeg_in(TJPF_CMYK, 0, 1, 1, {200, 100, 40, 128})}) {
    EXPECT_THAT(decode_image(file, Colour::colour).storage,
                ElementsAre(near(20), near(50), near(100)));
    EXPECT_THAT(decode_image(file, Colour::grey).storage, ElementsAre(near(62)));
  }
  EXPECT_EQ(decode_image(jpeg_in(TJPF_GRAY, 0, 1, 1, {90}), Colour::colour).storage,
            (Bytes{90, 90, 90}));
}

TEST(SavedImages, ExifTurnsAnImageAsAViewerDoesUnlessItIsReadAsStored) {
  const std::vector<Bytes> shown = {{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                    {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                    {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const std::string exif = exif_block(orientation, orientation % 2 == 0);
    const std::string png = png_in({.exif = exif}, 2, 3, {1, 2, 3, 4, 5, 6});
    EXPECT_EQ(decode_image(png, Colour::grey).storage, shown[orientation - 1]);
    EXPECT_EQ(decode_image(png, Colour::as_stored).storage, shown[0]);

    std::string jpeg = jpeg_in(TJPF_GRAY, 0, 2, 3, {40, 80, 120, 160, 200, 240});
    jpeg.insert(2, "\xff\xe1\0"s + static_cast<char>(exif.size() + 8) + "Exif\0\0"s + exif);
    Image image = decode_image(jpeg, Colour::grey);
    for (uint8_t& level : image.storage) level = (level + 20) / 40;
    EXPECT_EQ(image.storage, shown[orientation - 1]);
    EXPECT_EQ(image.height, orientation < 5 ? 2 : 3);
  }
}

TEST(SavedImages, ADamagedJpegDoesNotSpoilTheNext) {
  const std::string file = jpeg_in(TJPF_GRAY, 0, 1, 1, {90});
  for (size_t size = 2; size < file.size() - 20; ++size) {
    EXPECT_THROW(decode_image(file.substr(0, size), Colour::grey), Error) << size;
    ASSERT_EQ(decode_image(file, Colour::grey).storage, Bytes{90}) << size;
  }
}

TEST(SavedImages, AnotherFormatIsNamed) {
  for (const auto& [start, format] :
       {std::pair{"1234ftypavif"s, "an AVIF"}, {"1234ftypheic"s, "a HEIC"}}) {
    EXPECT_EQ(error_from([&file = start] { decode_image(file, Colour::colour); }).message,
              cat("the image is ", format, ", which is not read"));
  }
}

}  // namespace
}  // namespace mini
