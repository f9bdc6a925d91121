// for_each and reduce on the CPU.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "core/base/miss.h"
#include "core/net/kernel.h"

namespace mini::cpu {

// Below this many calls of a kernel, waking the other threads costs more than it gains.
inline constexpr int64_t kSerialWork = 2048;

// Gives each thread one range of the tasks. It is the library's, so that a program needs no OpenMP.
using Tasks = void (*)(const void* closure, int64_t first, int64_t end);
void share_out(int64_t tasks, bool parallel, Tasks run, const void* closure);

// Runs body(kernel, task) for each task, each with its own copy of the kernel and its own miss
// slot.
template <class Kernel, class Body>
void for_tasks(int64_t tasks, bool parallel, const Kernel& kernel, uint64_t* miss_slot, Body body) {
  const auto range = [&kernel, miss_slot, body](int64_t first, int64_t end) {
    for (int64_t task = first; task < end; ++task) {
      Kernel mine = kernel;
      uint64_t miss = kNoFault;
      detail::report_to(mine, &miss);
      body(mine, task);
      if (miss != kNoFault) atomic_min(miss_slot, miss);
    }
  };
  using Range = decltype(range);
  share_out(
      tasks, parallel,
      [](const void* closure, int64_t first, int64_t end) {
        (*static_cast<Range*>(closure))(first, end);
      },
      &range);
}

template <int Rank, class Kernel>
void for_each(const Shape& shape, const Kernel& kernel, uint64_t* miss_slot) {
  std::array<int64_t, Rank> dims;
  std::copy_n(shape.dims().begin(), Rank, dims.begin());
  const int64_t total = shape.count();
  int64_t share = std::max<int64_t>(ceil_div(total, 256), 256);
  if (Rank > 1) share = round_up(share, dims[Rank - 1]);  // a row stays with one thread
  for_tasks(ceil_div(total, share), total > kSerialWork, kernel, miss_slot,
            [dims, total, share](const Kernel& k, int64_t task) {
              int64_t at[Rank];
              for (int64_t axis = Rank - 1, rest = task * share; axis >= 0; rest /= dims[axis--])
                at[axis] = rest % dims[axis];
              for (int64_t left = std::min(share, total - task * share); left > 0;) {
                const int64_t end = std::min(dims[Rank - 1], at[Rank - 1] + left);
                left -= end - at[Rank - 1];
                for (; at[Rank - 1] < end; ++at[Rank - 1]) detail::call(k, at);
                for (int axis = Rank - 1; axis > 0 && at[axis] == dims[axis]; ++at[--axis])
                  at[axis] = 0;
              }
            });
}

// Terms are added in runs, and the runs' totals in pairs.
template <class Kernel>
void reduce(int64_t outputs, int64_t terms, const Kernel& kernel, Adjacent adjacent,
            uint64_t* miss_slot) {
  using Total = detail::TotalOf<Kernel>;
  const int64_t run =
      std::max<int64_t>(256, ceil_div(terms, std::max<int64_t>(1, (1 << 18) / outputs)));
  const int64_t runs = std::max<int64_t>(ceil_div(terms, run), 1);
  const int64_t width =
      adjacent == Adjacent::outputs ? 64 : std::max<int64_t>(1, 256 / std::max<int64_t>(terms, 1));
  const int64_t blocks = ceil_div(outputs, width);
  const bool parallel = outputs * terms > kSerialWork;
  std::vector<Total> totals(runs * outputs);
  for_tasks(runs * blocks, parallel, kernel, miss_slot,
            [=, all = totals.data()](const Kernel& k, int64_t task) {
              const int64_t first_term = task / blocks * run;
              const int64_t last_term = std::min(terms, first_term + run);
              const int64_t first = task % blocks * width;
              const int64_t last = std::min(outputs, first + width);
              Total* __restrict mine = all + task / blocks * outputs;
              if (adjacent == Adjacent::outputs) {
                for (int64_t i = first_term; i < last_term; ++i) {
                  for (int64_t o = first; o < last; ++o) mine[o] = mine[o] + k(o, i);
                }
                return;
              }
              for (int64_t o = first; o < last; ++o) {
                Total total{};
                for (int64_t i = first_term; i < last_term; ++i) total = total + k(o, i);
                mine[o] = total;
              }
            });
  for_tasks(blocks, runs * outputs > kSerialWork, kernel, miss_slot,
            [=, all = totals.data()](const Kernel& k, int64_t block) {
              const int64_t last = std::min(outputs, (block + 1) * width);
              for (int64_t gap = 1; gap < runs; gap *= 2) {
                for (int64_t r = 0; r + gap < runs; r += 2 * gap) {
                  for (int64_t o = block * width; o < last; ++o)
                    all[r * outputs + o] = all[r * outputs + o] + all[(r + gap) * outputs + o];
                }
              }
              for (int64_t o = block * width; o < last; ++o) k.finish(o, all[o]);
            });
}

}  // namespace mini::cpu
