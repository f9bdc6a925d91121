#include "core/health/answers.h"

#include <algorithm>

namespace mini::health {

void Answers::add(BatchRunner& runner, const Scorecard& scorecard) {
  constexpr size_t kMostMistakes = 12;
  const std::vector<Confusion::Mistake>& rows = scorecard.latest();
  const int labels = scorecard.judge()->bottoms[1].id;
  records += std::ssize(rows);
  const Node* data = runner.net().source_of(labels);
  if (data == nullptr || std::ssize(rows) != runner.net().values[labels].shape[0]) return;
  const int64_t first = runner.plan().turn.of(runner.batch() - 1) * data->batch_size;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    const auto is_known = [&](const Mistake& one) {
      return data->source->index_at(one.position) == data->source->index_at(first + row);
    };
    const bool is_worse = worst.size() < kMostMistakes || rows[row].margin > worst.back().margin;
    if (rows[row].wrong == 0 || !is_worse || std::ranges::any_of(worst, is_known)) continue;
    const auto place =
        std::ranges::upper_bound(worst, rows[row].margin, std::greater{}, &Mistake::margin);
    worst.insert(place, {rows[row], first + row});
    if (worst.size() > kMostMistakes) worst.pop_back();
  }
}

}  // namespace mini::health
