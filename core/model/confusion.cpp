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
             !node.bottoms[1].contracts.empty() && node.bottoms[1].contracts[0].domain.whole &&
             node.bottoms[0].seen.rank() > 1 &&
             node.bottoms[0].seen.count() == node.bottoms[0].seen[1] * node.bottoms[1].seen.count();
    });
    if (found != net.nodes.rend()) return &*found;
  }
  return nullptr;
}

std::vector<Confusion::Mistake> Confusion::add(const Array& verdicts, int64_t records) {
  std::vector<Mistake> mistakes(records);
  const int64_t positions = verdicts.shape[0];
  auto cell = counts_.end();  // neighbouring pixels mostly share theirs
  for (int64_t position = 0; position < positions; ++position) {
    const float* verdict = &verdicts.values[3 * position];
    const std::pair pair(static_cast<int64_t>(verdict[0]), static_cast<int64_t>(verdict[1]));
    if (pair.first < 0) continue;
    if (cell == counts_.end() || cell->first != pair) cell = counts_.try_emplace(pair).first;
    ++cell->second;
    Mistake& row = mistakes[position * records / positions];
    ++row.positions;
    if (pair.first != pair.second)
      row = {row.margin + verdict[2], row.wrong + 1, row.positions, pair.first, pair.second};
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
