#include "core/model/confusion.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/formats/csv_text.h"

namespace mini {
namespace {

size_t widest(const std::vector<std::string>& names, size_t least) {
  for (const std::string& name : names) least = std::max(least, name.size());
  return least;
}

}  // namespace

const Node* find_judge(const Net& net) {
  for (const bool loss : {false, true}) {
    const auto found = std::find_if(net.nodes.rbegin(), net.nodes.rend(), [&](const Node& node) {
      const LayerTraits traits = node.spec.traits();
      return traits.scores_classes && traits.is_loss == loss && node.bottoms.size() > 1 &&
             !node.bottoms[1].contracts.empty();
    });
    if (found != net.nodes.rend()) return &*found;
  }
  return nullptr;
}

// As in Accuracy, a tie goes to the higher class.
std::vector<Confusion::Mistake> Confusion::add(const Node& judge, const Array& scores,
                                               const Array& labels) {
  const int64_t classes = judge.bottoms[0].seen[1];
  const int64_t inner = judge.bottoms[0].seen.count(2);
  const Domain& domain = judge.bottoms[1].contracts.at(0).domain;
  std::vector<Mistake> mistakes(scores.shape.rank() > 1 ? scores.shape[0] : 1);
  for (int64_t position = 0; position < std::ssize(labels.values); ++position) {
    const float label = labels.values[position];
    if (domain.ignores && label == domain.ignored) continue;
    const float* first = &scores.values[position / inner * classes * inner + position % inner];
    int64_t answer = 0;
    for (int64_t c = 1; c < classes; ++c) {
      if (first[c * inner] >= first[answer * inner]) answer = c;
    }
    const auto right = static_cast<int64_t>(label);
    ++counts_[{right, answer}];
    Mistake& row = mistakes[position * std::ssize(mistakes) / std::ssize(labels.values)];
    ++row.positions;
    if (answer == right) continue;
    row = {row.margin + first[answer * inner] - first[right * inner], row.wrong + 1, row.positions,
           right, answer};
  }
  for (Mistake& row : mistakes)
    row.margin /= static_cast<float>(std::max<int64_t>(row.positions, 1));
  return mistakes;
}

int64_t Confusion::count(int64_t label, int64_t answer) const {
  const auto found = counts_.find({label, answer});
  return found == counts_.end() ? 0 : found->second;
}

std::string Confusion::by_class(const std::vector<std::string>& names) const {
  const size_t width = widest(names, 5);
  std::string out =
      fmt::format("{:{}}  {:>9}  accuracy  most often taken for\n", "class", width, "count");
  for (int64_t label = 0; label < std::ssize(names); ++label) {
    int64_t total = 0;
    std::pair<int64_t, int64_t> worst;  // a count and its answer
    for (auto cell = counts_.lower_bound({label, 0}); cell != counts_.lower_bound({label + 1, 0});
         ++cell) {
      total += cell->second;
      if (cell->first.second != label && cell->second > worst.first)
        worst = {cell->second, cell->first.second};
    }
    out += fmt::format("{:{}}  {:9}", names[label], width, total);
    if (total > 0)
      out += fmt::format("  {:8.4f}",
                         static_cast<double>(count(label, label)) / static_cast<double>(total));
    if (worst.first > 0) out += fmt::format("  {} ({})", names[worst.second], worst.first);
    out += '\n';
  }
  return out;
}

std::string Confusion::matrix(const std::vector<std::string>& names) const {
  size_t cell = 2;
  for (const auto& entry : counts_) cell = std::max(cell, std::to_string(entry.second).size());
  const size_t width = widest(names, 0);
  std::string out =
      fmt::format("A row for each label, a column for each answer:\n   {:{}}", "", width);
  for (size_t answer = 0; answer < names.size(); ++answer)
    out += fmt::format("  {:{}}", answer, cell);
  for (int64_t label = 0; label < std::ssize(names); ++label) {
    out += fmt::format("\n{:2} {:{}}", label, names[label], width);
    for (int64_t answer = 0; answer < std::ssize(names); ++answer)
      out += fmt::format("  {:{}}", count(label, answer), cell);
  }
  return out + '\n';
}

std::string Confusion::csv(const std::vector<std::string>& names) const {
  std::string out = "label";
  for (const std::string& name : names) out += ',' + as_csv_text(name);
  for (int64_t label = 0; label < std::ssize(names); ++label) {
    out += '\n' + as_csv_text(names[label]);
    for (int64_t answer = 0; answer < std::ssize(names); ++answer)
      out += fmt::format(",{}", count(label, answer));
  }
  return out + '\n';
}

}  // namespace mini
