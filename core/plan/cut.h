// Which values a kernel should load, and which it should compute: a minimum cut.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace mini {

class Cut {
 public:
  static constexpr int64_t kNever = int64_t{1} << 60;

  int add(int64_t cost_of_loading);

  void want(int value) { link(kWanted, entry(value), kNever); }
  void computed_from(int value, int operand) { link(exit(value), entry(operand), kNever); }
  void not_computable(int value) { link(exit(value), kGround, kNever); }

  // The least cost, or kNever. Among equals it computes the least.
  int64_t solve();

  // Of a wanted value, or of an operand of one that is not loaded.
  bool is_loaded(int value) const { return came_by_[exit(value)] == kUnreached; }

 private:
  static constexpr int kWanted = 0;
  static constexpr int kGround = 1;
  static constexpr int kUnreached = -1;

  // Each comes next to its reverse.
  struct Edge {
    int to;
    int64_t room;
  };

  static int entry(int value) { return 2 * value + 2; }
  static int exit(int value) { return 2 * value + 3; }

  void link(int from, int to, int64_t room);
  bool find_path();

  std::vector<Edge> edges_;
  std::vector<std::vector<int>> leaving_{2};
  std::vector<int> came_by_;
};

}  // namespace mini
