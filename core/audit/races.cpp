// Finds races between the work items of for_each() and reduce().
#include <algorithm>

#include "core/audit/checks.h"
#include "core/base/text.h"
#include "core/device/cpu/touch_log.h"

namespace mini::audit {
namespace {

std::string name_of_item(const TouchLog::Race& race, int64_t item) {
  const std::vector<int64_t> index = Format{race.items}.index_at(item);
  return race.last_finishes && index[1] + 1 == race.items[1] ? cat("finish(", index[0], ')')
                                                             : "work item " + bracketed(index);
}

}  // namespace

void check_views(Bench& bench, Trial trial) {
  TouchLog log;
  trial.touches = &log;
  bench.run(trial);
  if (!log.race()) return;
  const TouchLog::Race& race = *log.race();
  const auto byte_in = [&](const Cell& cell) {
    return static_cast<const std::byte*>(race.write.place) -
           static_cast<const std::byte*>(bench.live(cell).raw());
  };
  const Cell& cell = *std::ranges::find_if(bench.cells(), [&](const Cell& one) {
    return byte_in(one) >= 0 && byte_in(one) < one.format.bytes();
  });
  const int64_t offset = byte_in(cell) / size_of(cell.format.type);
  throw Error(bench.blamed(
      {.code = Code::data_race,
       .message =
           cat(name_of_item(race, race.write.item), " writes ", exact(race.write.value), " to ",
               cell.element(offset), ", and ", name_of_item(race, race.other.item),
               race.other.write ? cat(" writes ", exact(race.other.value), " there") : " reads it"),
       .help = "work items run at once, in any order: give each element one owner, add up with "
               "r.reduce() or r.scatter_add(), or use two launches",
       .because = cat("both belong to one ", race.last_finishes ? "reduce()" : "for_each()")},
      cell.first, &cell, offset));
}

}  // namespace mini::audit
