#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "tools/common/command_line.h"
#include "tools/convert/converters.h"
#include "tools/convert/inspect.h"

namespace mini {
namespace {

void print(const std::string& line) { fmt::print("{}\n", line); }

// The verbs that write a folder with train_lmdb and val_lmdb.
class Converters {
 public:
  explicit Converters(CommandLine& line) {
    CommandLine folders = line.verb("folders", "From a folder of images for each class");
    folders.text("source", from_.path, "FOLDER", "Holds the classes' folders", true);
    add_output(folders, convert_folders);
    add_val(folders, "FOLDER");
    add_decoding(folders);

    CommandLine list = line.verb("list", "From a list with an image and its class on each line");
    list.text("source", from_.path, "FILE", "The list; a class is a number or a name", true);
    add_output(list, convert_list);
    add_table(list);
    list.comma_list("--column", from_.columns, "TITLE", "The class's column, by title or from 1");
    add_classes(list);

    CommandLine csv =
        line.verb("csv", "From a table with an image and several numbers in each row");
    csv.text("source", from_.path, "FILE", "The table", true);
    add_output(csv, convert_csv);
    add_table(csv);
    csv.comma_list("--columns", from_.columns, "A,B",
                   "The labels' columns, by title or from 1. Default: all");

    CommandLine pairs = line.verb("pairs", "From images and their masks, matched by name");
    pairs.text("images", from_.path, "FOLDER", "The images", true);
    pairs.text("masks", from_.labels, "FOLDER", "Palette or grey PNGs, with a class for each pixel",
               true);
    add_output(pairs, convert_pairs);
    pairs.text("--mask-suffix", from_.mask_suffix, "TEXT",
               "What a mask's name adds to its image's, such as _mask");
    add_classes(pairs);
    add_decoding(pairs);

    CommandLine npy = line.verb("npy", "From NumPy arrays whose first axis counts the records");
    npy.text("source", from_.path, "FILE", "The records", true);
    add_output(npy, convert_npy);
    npy.text("--labels", from_.labels, "FILE", "A class, a vector or a mask for each");
    npy.choice("--labels-are", from_.labels_are, {"classes", "targets"},
               "Whole numbers may be either. Default: classes, if they are few enough");
    npy.choice("--layout", from_.layout, {"nchw", "nhwc"}, "Default: what the shape suggests");
    npy.flag("--bgr", from_.bgr, "Turn RGB into BGR, the order of decoded images");
    add_classes(npy);

    CommandLine cifar = line.verb("cifar", "From the binary version of CIFAR-10 or CIFAR-100");
    cifar.text("source", from_.path, "FOLDER", "The unpacked archive", true);
    add_output(cifar, convert_cifar, "Hold out this share, in place of the test set");
    cifar.flag("--coarse", from_.coarse, "CIFAR-100's 20 groups, in place of its classes");
    cifar.flag("--bgr", from_.bgr, "Turn RGB into BGR, the order of decoded images");
  }

  Summary run() {
    if (to_.val_share && !from_.val.empty())
      usage_error("both --val and --val-share are given", "give one of the two");
    if (to_.val_share == 1) usage_error("--val-share 1 leaves nothing to train on", "give less");
    if (jpeg_ > 100) usage_error(cat("--jpeg cannot be ", *jpeg_), "give a quality from 1 to 100");
    from_.decoding.jpeg_quality = static_cast<int>(jpeg_.value_or(0));
    to_.seed = seed_.value_or(0);
    read_size();
    for (const auto& [verb, convert] : verbs_) {
      if (verb.chosen()) return convert(from_, to_);
    }
    return {};
  }

 private:
  using Convert = Summary (*)(const DataOrigin&, const Destination&);

  void add_output(CommandLine& verb, Convert convert,
                  const char* share = "The share to hold out for validation. Default: 0.1") {
    verbs_.emplace_back(verb, convert);
    verb.text("out", to_.folder, "FOLDER",
              "Gets train_lmdb, val_lmdb, classes.txt and mean.binaryproto", true);
    verb.real("--val-share", to_.val_share, 0, 1, share);
    verb.integer("--seed", seed_, 0, "Of the split and the order. Default: 0");
    verb.flag("--keep-order", to_.keep_order, "Do not shuffle the records");
    verb.flag("--skip-bad", to_.skip_bad, "Warn of a bad record and leave it out");
  }

  void add_val(CommandLine& verb, const char* kind) {
    verb.text("--val", from_.val, kind, "A second source, which is the validation set");
  }

  void add_classes(CommandLine& verb) {
    verb.text("--classes", from_.classes, "FILE", "The names of the classes, one on each line");
  }

  void add_table(CommandLine& verb) {
    add_val(verb, "FILE");
    add_decoding(verb);
    verb.text("--root", from_.root, "FOLDER", "Where the paths count from");
  }

  void add_decoding(CommandLine& verb) {
    verb.text("--size", size_, "N|HxW", "Stretch every image to this size");
    verb.integer("--short-side", short_side_, 1, "Or scale its shorter side to this");
    verb.flag("--grey,--gray", from_.decoding.grey, "One channel, in place of BGR");
    verb.integer("--jpeg", jpeg_, 1, "Store the images as JPEGs of this quality, up to 100");
  }

  void read_size() {
    constexpr int64_t kLongestSide = 1 << 14;
    static_assert(kLongestSide * kLongestSide == kMostPixels);
    if (short_side_ && !size_.empty())
      usage_error("both --size and --short-side are given", "give one of the two");
    from_.decoding.short_side = short_side_.value_or(0);
    if (from_.decoding.short_side > kLongestSide)
      usage_error(cat("--short-side cannot be ", *short_side_), cat("give at most ", kLongestSide));
    if (size_.empty()) return;
    const auto side = [&](const std::string& text) {
      int64_t value = 0;
      const char* end = text.data() + text.size();
      if (std::from_chars(text.data(), end, value).ptr == end && value > 0 && value <= kLongestSide)
        return value;
      usage_error(
          cat("--size cannot be \"", size_, '"'),
          cat("give a side, or a height and a width such as 240x320, up to ", kLongestSide));
    };
    const size_t cross = size_.find('x');
    from_.decoding.height = side(size_.substr(0, cross));
    from_.decoding.width = side(cross == std::string::npos ? size_ : size_.substr(cross + 1));
  }

  std::vector<std::pair<CommandLine, Convert>> verbs_;
  DataOrigin from_;
  Destination to_;
  std::optional<int64_t> seed_;
  std::string size_;
  std::optional<int64_t> short_side_;
  std::optional<int64_t> jpeg_;
};

void require_verb(const Words& words) {
  const Words verbs = split("folders list csv pairs npy cifar idx text mean inspect", ' ');
  const std::string all = "start with one of " + join(verbs);
  if (words.empty()) usage_error("no verb is given", all);
  if (!words[0].starts_with('-') && std::find(verbs.begin(), verbs.end(), words[0]) == verbs.end())
    usage_error("there is no verb " + words[0], suggest(words[0], verbs, all));
}

int data(const Words& words) {
  require_verb(words);
  CommandLine line(
      "mini_data", "Makes and inspects LMDB datasets. Each verb has its own --help.",
      "  mini_data folders photos data/photos --size 64 --val-share 0.2\n"
      "  mini_data list train.txt data/photos --val val.txt --root images --short-side 256\n"
      "  mini_data pairs images masks data/streets --size 256x512\n"
      "  mini_data inspect data/photos\n"
      "  mini_data idx --images train-images-idx3-ubyte.gz --labels "
      "train-labels-idx1-ubyte.gz --out train_lmdb\n"
      "  mini_data text book1.txt book2.txt --tokenizer tokenizer.json --out data/books\n");
  Converters converters(line);
  std::string out;

  CommandLine idx = line.verb("idx", "From IDX files, as MNIST comes, gzipped or not");
  std::string images;
  std::string labels;
  idx.text("--images", images, "FILE", "The records", true);
  idx.text("--labels", labels, "FILE", "One label for each");
  idx.text("--out", out, "DIR", "The LMDB to create", true);

  CommandLine text = line.verb(
      "text", "From UTF-8 text: token files, or without --tokenizer records of characters");
  TextRequest request;
  std::optional<int64_t> context;
  std::optional<double> test_share;
  text.texts("files", request.files, "FILE", "The text", true);
  text.text("--out", request.folder, "DIR",
            "Gets train.tokens and test.tokens, or else train_lmdb and test_lmdb", true);
  text.text("--tokenizer", request.tokenizer, "FILE|bytes",
            "A tokenizer.json, or a token for each byte");
  text.integer("--context", context, 1, "Characters in a record. Default: 16");
  text.real("--test-share", test_share, 0, 1, "The share of the text to test on. Default: 0.1");

  CommandLine mean = line.verb("mean", "The mean of each channel, and the mean image");
  std::string dataset;
  mean.text("dataset", dataset, "DIR", "An LMDB or a LevelDB", true);
  mean.text("out", out, "FILE", "The .binaryproto to write, if any");

  CommandLine inspect =
      line.verb("inspect", "Counts, shapes, a histogram of the labels, and a contact sheet");
  Inspection inspection;
  inspect.text("dataset", inspection.path, "DIR", "An LMDB, a LevelDB, or a folder with train_lmdb",
               true);
  inspect.text("--sheet", inspection.sheet, "FILE", "The PNG to write. Default: contact_sheet.png");
  inspect.text("--classes", inspection.classes, "FILE",
               "Default: the classes.txt beside the dataset");
  inspect.flag("--rgb", inspection.rgb, "The channels are RGB, not BGR");
  if (!line.parse(words)) return 0;

  if (idx.chosen()) {
    const Converted made = convert_idx(images, labels, out);
    print(cat(out, ": ", counted(made.records, "record"), " of shape ", made.shape));
  } else if (text.chosen()) {
    request.context = context.value_or(request.context);
    request.test_share = test_share.value_or(request.test_share);
    if (!request.tokenizer.empty()) {
      if (context)
        usage_error("both --context and --tokenizer are given",
                    "remove --context: the TokenData layer has a window");
      print(join(tokenize_texts(request), "\n"));
      return 0;
    }
    const ConvertedText made = convert_text(request);
    fmt::print("{}: {} records to train on and {} to test on, with {} different characters\n",
               request.folder, made.train_records, made.test_records, made.vocabulary);
    fmt::print("Unigram entropy of the test labels: {:.4f} nats\n", made.unigram_entropy);
  } else if (inspect.chosen()) {
    inspect_dataset(inspection, print);
  } else {
    print(join(mean.chosen() ? compute_mean(dataset, out) : converters.run(), "\n"));
  }
  return 0;
}

[[maybe_unused]] const bool kRegistered = register_tool("mini_data", data);

}  // namespace
}  // namespace mini
