#include "tools/predict/answers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/users_files.h"
#include "core/formats/csv_text.h"
#include "tools/common/command_line.h"
#include "tools/convert/in_order.h"
#include "tools/convert/progress.h"
#include "tools/predict/pixel_files.h"

namespace mini {
namespace {

namespace fs = std::filesystem;
using Answers = std::vector<Predictor::Answer>;
using Kind = Predictor::Kind;

class BadImages {
 public:
  explicit BadImages(int64_t images) : images_(images) {}

  void add(const Report& report) {
    if (count_++ == 0) first_ = report;
    Report warning = report;
    warning.code = Code::data_skipped;
    if (images_ > 1) log_warning(warning);
  }

  int64_t count() const { return count_; }

  void throw_if_any(const std::string& where_the_rest_is) {
    if (count_ == 0) return;
    if (images_ > 1) {
      first_.state =
          cat(count_, " of the ", images_,
              " images could not be used; the answers to the others are ", where_the_rest_is);
    }
    throw Error(first_);
  }

 private:
  int64_t images_;
  int64_t count_ = 0;
  Report first_;
};

std::vector<int> best_of(const std::vector<float>& scores, int64_t count) {
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + std::min(count, std::ssize(order));
  std::partial_sort(order.begin(), end, order.end(), [&](int a, int b) {
    return std::pair(-scores[a], a) < std::pair(-scores[b], b);
  });
  return {order.begin(), end};
}

// It takes its name only once it is whole.
class Table {
 public:
  explicit Table(const std::string& path) : path_(path), part_(path + ".part") {
    require_no_input(path_);
    require_writable(path_);
    make_way(part_, is_ours);
    out_.open(part_, std::ios::binary);
  }

  void add(const std::string& lines) {
    if (out_ << lines << std::flush) return;
    throw Error({.code = Code::io_error,
                 .message = cat("cannot write ", part_, ": ", std::strerror(errno)),
                 .help = "make room, or give another --out",
                 .where = {part_}});
  }

  void finish() {
    out_.close();
    make_way(path_, is_ours);
    move_file(part_, path_);
  }

 private:
  static bool is_ours(const std::string& path) { return start_of_file(path, 5) == "file,"; }

  std::string path_, part_;
  std::ofstream out_;
};

std::string header_of(const Predictor& predictor, bool ranks) {
  if (predictor.kind() == Kind::boxes) return "file,class,score,left,top,right,bottom\n";
  if (ranks) return "file,class,score\n";
  if (predictor.kind() == Kind::maps) return "file,array\n";
  std::string header = predictor.kind() == Kind::mask ? "file,mask" : "file";
  for (const std::string& name : predictor.classes()) header += ',' + as_csv_text(name);
  return header + '\n';
}

std::string cells(const std::vector<float>& values) {
  std::string text;
  for (const float value : values) text += ',' + exact(value);
  return text + '\n';
}

}  // namespace

void print_answers(Predictor& predictor, std::optional<int64_t> top) {
  if (predictor.kind() == Kind::mask || predictor.kind() == Kind::maps)
    usage_error("the net answers for each pixel, which cannot be printed", "add --out DIR");
  const std::vector<std::string>& names = predictor.classes();
  BadImages bad(predictor.pictures().size());
  const auto print = [&](const Answers& answers) {
    for (const auto& [picture, row] : answers) {
      fmt::print("{}\n", predictor.pictures().name(picture));
      if (predictor.kind() == Kind::boxes) {
        for (const auto& [c, score, at] :
             boxes_in(row, predictor.pictures().original(picture, false), top))
          fmt::print("  {:.4f}  {}  from ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})\n", score, names[c],
                     at[0], at[1], at[2], at[3]);
        continue;
      }
      std::vector<int> order(names.size());
      std::iota(order.begin(), order.end(), 0);
      if (!predictor.is_regression() || top) order = best_of(row.values, top.value_or(5));
      for (const int c : order) fmt::print("  {:.4f}  {}\n", row.values[c], names[c]);
    }
  };
  predictor.run(print, [&](const Report& report) { bad.add(report); });
  bad.throw_if_any("above");
}

void write_answers(Predictor& predictor, std::optional<int64_t> top, const std::string& folder) {
  const Pictures& pictures = predictor.pictures();
  const bool has_pixels = predictor.kind() == Kind::mask || predictor.kind() == Kind::maps;
  if (has_pixels && top)
    usage_error("--top is given, and the net answers for each pixel", "remove it");
  const bool ranks = predictor.kind() == Kind::ranking || top;
  std::optional<PixelFiles> files;
  if (has_pixels || predictor.kind() == Kind::boxes) files.emplace(predictor, folder);
  const std::string path = fs::path(folder) / "predictions.csv";
  Table table(path);
  table.add(header_of(predictor, ranks));

  const auto lines_of = [&](const Predictor::Answer& answer) {
    const std::string file = as_csv_text(pictures.name(answer.picture));
    std::string lines;
    if (predictor.kind() == Kind::boxes) {
      const Image image = pictures.original(answer.picture, false);
      const std::vector<DetectedBox> boxes = boxes_in(answer.values, image, top);
      files->draw(answer.picture, image, boxes);
      for (const auto& [c, score, at] : boxes)
        lines += file + ',' + as_csv_text(predictor.classes()[c]) +
                 cells({score, at[0], at[1], at[2], at[3]});
      return lines;
    }
    if (files)
      return cat(file, ',', as_csv_text(files->name(answer.picture)), cells(files->write(answer)));
    if (!ranks) return file + cells(answer.values.values);
    for (const int c : best_of(answer.values.values, top.value_or(1)))
      lines += file + ',' + as_csv_text(predictor.classes()[c]) + cells({answer.values.values[c]});
    return lines;
  };
  BadImages bad(pictures.size());
  RecordCounter counter("Images", pictures.size());
  int64_t done = 0;
  const auto write = [&](const Answers& answers) {
    std::string lines;
    if (files) {
      in_order(
          std::ssize(answers), [&](int64_t k) { return lines_of(answers[k]); },
          [&](int64_t /*k*/, const auto& get) { lines += get(); });
    } else {
      for (const Predictor::Answer& answer : answers) lines += lines_of(answer);
    }
    table.add(lines);
    counter.show((done += std::ssize(answers)) + bad.count());
  };
  predictor.run(write, [&](const Report& report) { bad.add(report); });
  table.finish();
  counter.clear();
  log_info(cat("Wrote the answers to ", counted(done, "image"), " in ", path));
  bad.throw_if_any("in " + path);
}

}  // namespace mini
