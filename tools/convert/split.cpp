#include "tools/convert/split.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/base/random.h"
#include "core/base/text.h"

namespace mini {
namespace {

float label_of(const Examples& examples, int64_t i) {
  return examples.label ? examples.label(i) : 0;
}

// Each class gives its share, and keeps at least one example for training. A hash of the names
// decides which, so a dataset that has grown keeps most examples on their side.
Split split_by_share(const Examples& examples, const std::vector<int64_t>& originals, double share,
                     const Random& random) {
  std::vector<std::tuple<float, uint64_t, int64_t>> draws;
  for (int64_t i = 0; i < examples.size; ++i) {
    if (originals[i] == i)
      draws.emplace_back(label_of(examples, i), random.fork(examples.name(i)).key, i);
  }
  std::sort(draws.begin(), draws.end());

  const auto share_of = [&](int64_t count) {
    return static_cast<int64_t>(std::ceil(share * static_cast<double>(count) - 1e-6));
  };
  std::vector<bool> held(examples.size);
  for (int64_t first = 0, end = 0, taken = 0; first < std::ssize(draws); first = end) {
    while (end < std::ssize(draws) && std::get<0>(draws[end]) == std::get<0>(draws[first])) ++end;
    const int64_t quota = std::min({share_of(end) - taken, share_of(end - first), end - first - 1});
    for (int64_t k = first; k < first + quota; ++k, ++taken) held[std::get<2>(draws[k])] = true;
  }
  Split split;
  for (int64_t i = 0; i < examples.size; ++i)
    (held[originals[i]] ? split.val : split.train).push_back(i);
  return split;
}

// The validation set was chosen by its maker, so it is the training set that gives way.
Split split_as_given(const Examples& examples, const std::vector<int64_t>& originals) {
  Split split;
  std::vector<bool> held(examples.size);
  const int64_t training = examples.size - examples.held_out;
  for (int64_t i = training; i < examples.size; ++i)
    held[originals[split.val.emplace_back(i)]] = true;
  for (int64_t i = 0; i < training; ++i) {
    if (!held[originals[i]]) split.train.push_back(i);
  }
  return split;
}

size_t classes_among(const Examples& examples, const std::vector<int64_t>& some) {
  std::set<float> labels;
  for (const int64_t i : some) labels.insert(label_of(examples, i));
  return labels.size();
}

}  // namespace

Split split_and_shuffle(const Examples& examples, const std::vector<int64_t>& originals,
                        const Destination& to, Summary& notes) {
  constexpr double kUsualShare = 0.1;
  const double share = to.val_share.value_or(kUsualShare);
  const Random random{to.seed};
  const auto split_with = [&](const std::vector<int64_t>& firsts) {
    return examples.held_out > 0 ? split_as_given(examples, firsts)
                                 : split_by_share(examples, firsts, share, random.fork("split"));
  };
  std::vector<int64_t> themselves(examples.size);
  std::iota(themselves.begin(), themselves.end(), 0);
  Split split = split_with(themselves);
  if (share > 0 && split.val.empty()) {
    throw Error({.code = Code::usage,
                 .message = cat("nothing is left for validation: ", examples.source,
                                " has no two records of one class"),
                 .help = "add records, or give --val-share 0"});
  }
  if (const auto copy = std::ranges::mismatch(originals, themselves).in2;
      copy != themselves.end()) {
    const std::string example =
        cat(examples.name(*copy), " is the same image as ", examples.name(originals[*copy]));
    Split apart = split_with(originals);
    const int64_t dropped = examples.size - std::ssize(apart.train) - std::ssize(apart.val);
    if (apart.val.empty() ||
        classes_among(examples, apart.train) < classes_among(examples, split.train)) {
      log_warning(
          {Code::split_overlaps,
           cat("Scores on val_lmdb will mean little: too few images differ to keep it apart from "
               "train_lmdb. ",
               example)});
    } else {
      split = std::move(apart);
      notes.push_back(dropped > 0 ? cat("Left out of training: ", counted(dropped, "image"),
                                        " that the validation set has too. ", example)
                                  : "Copies stay on one side of the split. " + example);
    }
  }

  // The Data layer reads in order unless it is asked to shuffle, and Caffe's always does.
  const Random places = random.fork("order");
  for (std::vector<int64_t>* order : {&split.train, &split.val}) {
    std::sort(order->begin(), order->end(), [&](int64_t a, int64_t b) {
      return to.keep_order ? a < b : places.bits(a) < places.bits(b);
    });
  }
  return split;
}

}  // namespace mini
