#include <fmt/format.h>

#include "core/base/text.h"
#include "core/data/converters.h"
#include "tools/common/command_line.h"

namespace mini {
namespace {

int data(const Words& words) {
  CommandLine line("mini_data", "Makes LMDB datasets for the Data layer.",
                   "  mini_data idx --images train-images-idx3-ubyte.gz --labels "
                   "train-labels-idx1-ubyte.gz --out train_lmdb\n"
                   "  mini_data text book1.txt book2.txt --context 16 --out data/books\n");
  std::string out;

  CommandLine idx = line.verb("idx", "From IDX files, as MNIST comes, gzipped or not");
  std::string images;
  std::string labels;
  idx.text("--images", images, "FILE", "The records", true);
  idx.text("--labels", labels, "FILE", "One label for each");
  idx.text("--out", out, "DIR", "The LMDB to create", true);

  CommandLine text = line.verb(
      "text", "From UTF-8 text: some character ids in each record, and the next as its label");
  TextRequest request;
  std::optional<int64_t> context;
  std::optional<double> test_share;
  text.texts("files", request.files, "FILE", "The text", true);
  text.text("--out", request.folder, "DIR", "Gets train_lmdb, test_lmdb and vocabulary.txt", true);
  text.integer("--context", context, 1, "Characters in a record. Default: 16");
  text.real("--test-share", test_share, 0, 1, "The share of the text to test on. Default: 0.1");
  if (!line.parse(words)) return 0;

  if (idx.chosen()) {
    const Converted made = convert_idx(images, labels, out);
    fmt::print("{}: {} of shape {}\n", out, counted(made.records, "record"), cat(made.shape));
    return 0;
  }
  request.context = context.value_or(request.context);
  request.test_share = test_share.value_or(request.test_share);
  const ConvertedText made = convert_text(request);
  fmt::print("{}: {} records to train on and {} to test on, with {} different characters\n",
             request.folder, made.train_records, made.test_records, made.vocabulary);
  fmt::print("Unigram entropy of the test labels: {:.4f} nats\n", made.unigram_entropy);
  return 0;
}

}  // namespace
}  // namespace mini

int main(int argc, char** argv) { return mini::run_tool(argc, argv, mini::data); }
