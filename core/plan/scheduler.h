// What schedule.cpp and calls.cpp share.
#pragma once

#include "core/plan/placement.h"

namespace mini {

class Scheduler {
 public:
  Scheduler(Formula& formula, std::vector<Step> given, std::vector<Buffer>& buffers);

  std::vector<Step> finish() { return drafts_.finish(); }

 private:
  // The buffer that a join shares with those that it starts with.
  struct Home {
    int join = -1;  // the longest
    Place place;
    std::vector<int> ready;  // after each part
  };

  const Expr& expr(int n) const { return formula_.exprs[n]; }
  bool is_stored(int n) const { return drafts_.place_of(n).has_value(); }
  Pass pass() const { return formula_.backward ? Pass::backward : Pass::forward; }
  bool is_relu(const Expr& e) const {
    return e.verb == Verb::larger && is_constant(expr(e.in[1]), 0);
  }

  // In schedule.cpp.
  void look_ahead(int n);
  void visit(int n);
  void follow(int n, std::set<int>& chain) const;
  void output(int n, int buffer);
  void view(int n);
  void join(int n);
  void pad(int n);
  void total(int n);
  Place whole(int n, Type type);
  int place(Job job, bool only_merged = false);
  void prepare(Sided what, Job& job, std::set<Sided>& seen);
  void settle(int n);

  // In calls.cpp.
  bool absorb_gelu(int n, Place into);
  std::optional<int> library_that_wrote(int n, Type type) const;
  bool sums_channels(int n, Verb verb) const;
  bool absorb_moments(int n);
  bool absorb_masked_sum(int n);
  void launch(int n);
  int with_epilogue_as_it_is(int n, Type type);
  void launch(int called, int as, int buffer, std::set<int> layers);
  bool absorb(int n, int buffer);

  Formula& formula_;
  std::vector<Step> given_;
  std::vector<Buffer>& buffers_;
  Drafts drafts_;
  std::vector<int> uses_;
  std::set<int> waiting_;  // calls whose only use may become their epilogue
  std::set<int> settled_;
  std::map<int, std::shared_ptr<Home>> homes_;                         // by join
  std::map<std::pair<int, Type>, std::shared_ptr<Home>> newest_home_;  // by first part
  std::map<std::pair<int, Dims>, int> totals_;                         // by the draft that sums
};

}  // namespace mini
