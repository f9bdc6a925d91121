#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/staged_folder.h"
#include "core/base/text.h"
#include "core/data/datum.h"
#include "core/data/record_order.h"
#include "core/formats/database.h"
#include "tools/convert/dataset.h"
#include "tools/convert/progress.h"

namespace mini {
namespace {

// The share for testing is the end of each block, so that it samples the whole text.
constexpr int64_t kBlock = 10000;

void append_code_points(const std::string& path, std::vector<char32_t>& points) {
  const std::string text = read_text(path, "text");
  if (text.find('\0') != std::string::npos)
    refuse_file(path, path + " is not a text file",
                advice_for_foreign_file(text, "save it as UTF-8"));
  require_utf8(text, path);
  const std::u32string more = code_points(text);
  points.insert(points.end(), more.begin(), more.end());
}

// The Data layer reads in order, so the records are shuffled here.
void write_records(const std::string& path, const std::vector<float>& ids,
                   const std::vector<int64_t>& targets, int64_t context, bool wide) {
  LmdbWriter writer(path);
  RecordCounter progress("Converting", std::ssize(targets));
  for (int64_t i = 0; i < std::ssize(targets); ++i) {
    progress.show(i);
    const int64_t target = targets[RecordOrder{.shuffle = true}.record(i, std::ssize(targets))];
    Image record{
        .channels = context, .height = 1, .width = 1, .floats = wide, .label = ids[target]};
    if (!wide) record.storage.assign(&ids[target - context], &ids[target]);
    record.pixels = wide ? static_cast<const void*>(&ids[target - context]) : record.storage.data();
    writer.append(record_key(i, "char" + std::to_string(target)), to_datum(record));
  }
  writer.finish();
}

double entropy(const std::vector<float>& ids, const std::vector<int64_t>& targets) {
  std::map<float, double> shares;
  for (const int64_t target : targets)
    shares[ids[target]] += 1 / static_cast<double>(targets.size());
  double sum = 0;
  for (const auto& entry : shares) sum -= entry.second * std::log(entry.second);
  return sum;
}

}  // namespace

ConvertedText convert_text(const TextRequest& request) {
  std::vector<char32_t> points;
  for (const std::string& path : request.files) append_code_points(path, points);
  std::map<char32_t, float> vocabulary;
  for (const char32_t point : points) vocabulary[point];
  std::string listing;
  float next_id = 0;
  for (auto& [point, id] : vocabulary) {
    id = next_id++;
    listing += fmt::format("U+{:04X}\n", static_cast<uint32_t>(point));
  }
  std::vector<float> ids;
  ids.reserve(points.size());
  for (const char32_t point : points) ids.push_back(vocabulary[point]);

  const int64_t block = std::min(kBlock, std::ssize(ids));
  const auto is_test = [&](int64_t i) {
    return static_cast<double>(i % block) >= (1 - request.test_share) * static_cast<double>(block);
  };
  std::vector<int64_t> train;
  std::vector<int64_t> test;
  for (int64_t i = request.context; i < std::ssize(ids); ++i)
    (is_test(i) ? test : train).push_back(i);
  if (train.empty() || test.empty()) {
    throw Error(
        {.code = Code::usage,
         .message = cat("a text of ", counted(std::ssize(ids), "character"), " gives ",
                        train.size(), " records to train on and ", test.size(), " to test on"),
         .help = "give more text, a shorter --context, or another --test-share"});
  }

  StagedFolder folder(request.folder, {"vocabulary.txt", "test_lmdb", "train_lmdb"});
  folder.fill([&](const std::string& part) {
    write_records(part + "/train_lmdb", ids, train, request.context, vocabulary.size() > 256);
    write_records(part + "/test_lmdb", ids, test, request.context, vocabulary.size() > 256);
    write_file(part + "/vocabulary.txt", listing);
  });
  return {std::ssize(vocabulary), std::ssize(train), std::ssize(test), entropy(ids, test)};
}

}  // namespace mini
