#include "core/data/record_order.h"

#include <bit>

namespace mini {

// A shuffle is a Feistel network over the next even power of two, walked until it lands inside
// the dataset: a fresh permutation for each epoch, with no table.
int64_t RecordOrder::record(int64_t position, int64_t size) const {
  const int64_t epoch = position / size;
  auto i = static_cast<uint64_t>((position + skip) % size);
  if (!shuffle) return static_cast<int64_t>(i);
  constexpr int kRounds = 6;
  const Random stream = random.fork(epoch);
  const int half = (static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1))) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t low = i & mask;
      i = low << half |
          ((i >> half) ^ (stream.bits(static_cast<int64_t>(low) * kRounds + round) & mask));
    }
  } while (i >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(i);
}

}  // namespace mini
