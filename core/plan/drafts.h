// The steps that fusion is putting together, and where each expression of its formula can be had.
#pragma once

#include <deque>
#include <set>

#include "core/formula/formula.h"
#include "core/formula/kernel.h"
#include "core/plan/plan.h"

namespace mini {

// Channels of a buffer that hold an expression.
struct Place {
  int buffer = -1;
  int64_t first = 0;
  int64_t pitch = 0;
  bool bits = false;
  int ready = -1;      // after this draft
  bool early = false;  // and within it
  int64_t zeros = 0;   // channels behind it, which its store clears
};

// A kernel computes the operands of its window first, and then the rest.
enum class Side : uint8_t { main, staged };
using Sided = std::pair<int, Side>;

// A kernel takes one window over one set of operands, for one result and one weights' gradient.
class WindowSlot {
 public:
  bool admit(const Expr& expr);
  bool is_empty() const { return staged_.empty(); }

  static std::vector<int> staged_by(const Expr& expr) {
    return {expr.in.begin(), expr.in.begin() + (expr.verb == Verb::route ? 2 : 1)};
  }

 private:
  Sliding window_;
  std::vector<int> staged_;
  std::optional<std::pair<Verb, int>> result_;  // with its last operand
  bool tap_sums_ = false;
};

// A step, or a kernel that may yet take more work. Its instructions name buffers until it is done.
struct Draft {
  Step step;
  std::optional<Kernel> kernel;
  std::map<Sided, int> held;  // the instruction of each expression
  WindowSlot slot;
  int totals_of = -1;  // the draft whose partial sums it adds up
};

class Drafts {
 public:
  Drafts(Formula& formula, std::vector<Buffer>& buffers) : formula_(formula), buffers_(buffers) {}

  const Expr& expr(int n) const { return formula_.exprs[n]; }
  Type type_of(const Place& place) const { return buffers_[place.buffer].format.type; }

  int size() const { return static_cast<int>(drafts_.size()); }
  Draft& operator[](int i) { return drafts_[i]; }
  const Draft& operator[](int i) const { return drafts_[i]; }
  int add(Step step);
  void add_result(int draft, int buffer, int layer);  // to a call
  void add_sums(int draft, int n);
  int add_kernel(const Dims& domain, Pass pass, int layer);

  int written_at(int buffer) const;
  int touched_at(int buffer) const;

  // The most exact of those that are ready before this draft.
  std::optional<Place> place_of(int n, int before = INT32_MAX) const;
  std::optional<Place> whole_place_of(int n, Type type) const;
  bool lies_in(int n, int buffer) const;
  void note_place(int n, const Place& place) { places_[n].push_back(place); }

  Type usual_type(int n) const;      // f32, unless the layers would have stored it in another
  int buffer_for(int n, Type type);  // its own if it has one of that type

  const std::vector<int>& holders(int n) const;  // the kernels that have it in a register

  // An earlier kernel that could be told to store it, and what an element would then take, in bits.
  std::optional<int> keeper(int n, int before) const;
  int kept_bits(int n) const;
  Place keep(int n, int before);

  // Appends what gives this expression. Of those as large as the domain, it loads `loaded`.
  int emit(int draft, Sided what, const std::set<Sided>& loaded);
  void emit_store(int draft, int n, Place place, const std::set<Sided>& loaded);
  void emit_sum(int draft, int n, const std::set<Sided>& loaded);
  void emit_total(int draft, int n);

  std::vector<Step> finish();

 private:
  bool can_test(const Draft& draft, int n) const;
  int push(int draft, Sided what, Instruction instruction);
  int emit_load(int draft, Sided what);
  void stage(int draft, const Expr& of, const std::set<Sided>& loaded);
  void touch(int buffer, int draft, bool writes);
  void bind(Draft& draft, std::set<int>& begun);

  Formula& formula_;
  std::vector<Buffer>& buffers_;
  std::deque<Draft> drafts_;
  std::map<int, std::vector<Place>> places_;  // by expression
  std::map<int, std::vector<int>> holders_;
  std::map<int, int> written_at_, touched_at_;  // by buffer
  std::set<int> taken_;
};

}  // namespace mini
