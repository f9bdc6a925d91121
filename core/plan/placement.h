// Gives a store or a sum to the kernel where it moves the fewest bytes, which may be a new one.
#pragma once

#include "core/plan/drafts.h"

namespace mini {

struct Job {
  int n = -1;                  // a sum, or what is to be stored
  std::optional<Place> store;  // none for a sum
  Pass pass = Pass::forward;
  int earliest = 0;  // draft
  WindowSlot slot;   // with the window that it may compute

  std::vector<Sided> needs(const Drafts& drafts) const;
  bool takes_windows(const Drafts& drafts) const;
};

struct Placement {
  int draft = -1;  // or the next
  std::set<Sided> loaded;
  int64_t bits_moved = 0;
};

// A window is computed once, unless its operands are much smaller and it has little to do.
bool is_worth_computing(const Drafts& drafts, int window);

// Whatever the job needs must be in memory, or follow from what is.
Placement find_placement(const Drafts& drafts, const Job& job);

}  // namespace mini
