#include "core/plan/cut.h"

#include <algorithm>

namespace mini {

int Cut::add(int64_t cost_of_loading) {
  const int value = static_cast<int>(leaving_.size()) / 2 - 1;
  leaving_.resize(leaving_.size() + 2);
  link(entry(value), exit(value), cost_of_loading);
  return value;
}

void Cut::link(int from, int to, int64_t room) {
  leaving_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, room});
  leaving_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

bool Cut::find_path() {
  came_by_.assign(leaving_.size(), kUnreached);
  came_by_[kWanted] = 0;
  std::vector<int> queue = {kWanted};
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int edge : leaving_[queue[i]]) {
      const auto [to, room] = edges_[edge];
      if (room == 0 || came_by_[to] != kUnreached) continue;
      came_by_[to] = edge;
      queue.push_back(to);
    }
  }
  return came_by_[kGround] != kUnreached;
}

// The greatest flow equals the least cut, which lies where the last search ended.
int64_t Cut::solve() {
  int64_t flow = 0;
  while (flow < kNever && find_path()) {
    int64_t more = kNever;
    for (int at = kGround; at != kWanted; at = edges_[came_by_[at] ^ 1].to)
      more = std::min(more, edges_[came_by_[at]].room);
    for (int at = kGround; at != kWanted; at = edges_[came_by_[at] ^ 1].to) {
      edges_[came_by_[at]].room -= more;
      edges_[came_by_[at] ^ 1].room += more;
    }
    flow += more;
  }
  return std::min(flow, kNever);
}

}  // namespace mini
