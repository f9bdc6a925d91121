#include "cuda/tuner.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/device/step_context.h"
#include "core/tensor/pack.h"
#include "cuda/graph.h"
#include "cuda/kernels.h"

namespace mini::cuda {
namespace {

// The best of the guesses is mostly within a fifth of the first, and sometimes twice as
// fast. Engines that are compiled on the spot take half a second each, hence the time limit.
constexpr int kMostTimed = 12;
constexpr int kLeastTimed = 2;
constexpr std::chrono::milliseconds kTimeForOneList{350};

// About 30 MB, and enough for FCN-8s on two thousand image sizes.
constexpr size_t kMostGuesses = 100'000;

// Lives only while choosing, outside the device's own accounts.
class Spare {
 public:
  void* at_least(int64_t bytes) {
    if (bytes <= bytes_ && data_) return data_.get();
    data_.reset();
    void* data = nullptr;
    check(cudaMalloc(&data, bytes_ = std::max<int64_t>(bytes, 256)));
    data_.reset(data);
    return data;
  }

 private:
  Owned<void*, cudaFree> data_;
  int64_t bytes_ = 0;
};

}  // namespace

void Tuner::run(const Problem& problem, Run& run) {
  std::shared_ptr<const Choice> choice = chosen_[problem.key].lock();
  if (!choice) {
    std::erase_if(chosen_, [](const auto& entry) { return entry.second.expired(); });
    chosen_[problem.key] = choice = std::make_shared<Choice>(choose(problem, run));
  }
  run.context().library_plans->insert(choice);
  const int64_t bytes = choice->algorithm.workspace;
  launch(*choice, problem, bytes > 0 ? run.temporary({bytes}, Type::u8).raw() : nullptr, run);
}

void Tuner::launch(const Choice& choice, const Problem& problem, void* workspace, Run& run) const {
  Operands operands = problem.operands;
  if (!choice.fused) operands.sums = operands.squares = nullptr;
  choice.algorithm.launch(operands, workspace);
  if (choice.fused) return;
  if (problem.bias || problem.relu)
    finish_rows(problem.out, problem.bias, problem.relu, problem.gelu, run);
  if (const Operands& o = problem.operands; o.sums != nullptr)
    sum_rows(problem.out, o.mask, o.sums, o.squares, run);
}

std::optional<Tuner::Choice> Tuner::recall(const Problem& problem) {
  const std::optional<TuningCache::Entry> entry = cache_.find(problem.key);
  if (!entry) return std::nullopt;
  const Candidates list = problem.candidates(entry->fused, std::make_shared<std::string>());
  std::optional<Algorithm> algorithm =
      entry->number < list.count ? list.build(entry->number) : std::nullopt;
  if (!algorithm || algorithm->name != entry->name) return std::nullopt;
  return Choice{std::move(*algorithm), entry->fused, entry->number};
}

// Unfused, since a fused algorithm would first have to be shown a NaN.
std::optional<Tuner::Choice> Tuner::first_ready(const Problem& problem) {
  if (const auto known = guessed_.find(problem.key); known != guessed_.end()) {
    if (std::optional<Algorithm> again = problem.named(known->second))
      return Choice{std::move(*again)};
  }
  const Candidates list = problem.candidates(false, std::make_shared<std::string>());
  for (int i = 0; i < list.count; ++i) {
    std::optional<Algorithm> algorithm = list.compiles(i) ? std::nullopt : list.build(i);
    if (!algorithm || algorithm->workspace > kWorkspaceCap) continue;
    std::optional<Algorithm> lean = problem.named(algorithm->name);
    if (!lean) return Choice{std::move(*algorithm)};
    if (guessed_.size() == kMostGuesses) guessed_.clear();
    guessed_[problem.key] = algorithm->name;
    return Choice{std::move(*lean)};
  }
  return std::nullopt;
}

Tuner::Choice Tuner::choose(const Problem& problem, Run& run) {
  // cuDNN accepts some larger tensors, and then reads outside them.
  if (problem.largest > INT32_MAX) {
    throw Error(
        {.code = Code::size_overflow,
         .message = cat("a tensor of ", problem.largest,
                        " elements is more than the 2^31 - 1 that cuDNN and cuBLAS are safe with"),
         .help = cat("divide batch_size by ", ceil_div(problem.largest, INT32_MAX),
                     " or more and raise iter_size to match, or cut the input into tiles"),
         .because = "it is part of this " + problem.key});
  }
  if (std::optional<Choice> known = numerics_.tune ? recall(problem) : std::nullopt) return *known;
  if (std::optional<Choice> ready = numerics_.passing ? first_ready(problem) : std::nullopt)
    return *ready;
  const auto refusals = std::make_shared<std::string>();
  std::optional<Choice> best;
  std::optional<Choice> oversized;
  float least = INFINITY;
  Spare spare;
  for (const bool fused : {true, false}) {
    if (fused && !problem.bias && problem.operands.sums == nullptr) continue;
    const auto deadline = std::chrono::steady_clock::now() + kTimeForOneList;
    const Candidates list = problem.candidates(fused, refusals);
    for (int i = 0, timed = 0; i < list.count && timed < kMostTimed; ++i) {
      if (timed >= kLeastTimed && std::chrono::steady_clock::now() > deadline) break;
      std::optional<Algorithm> algorithm = list.build(i);
      if (!algorithm) continue;
      Choice choice{std::move(*algorithm), fused, i};
      const int64_t bytes = choice.algorithm.workspace;
      if (bytes > kWorkspaceCap) {
        if (!fused && (!oversized || bytes < oversized->algorithm.workspace)) oversized = choice;
        continue;
      }
      ++timed;
      if (fused && problem.relu && !passes_nan(choice.algorithm, problem, spare.at_least(bytes)))
        continue;
      if (!numerics_.tune) return choice;
      if (const float time = milliseconds(choice, problem, spare.at_least(bytes), run);
          time < least) {
        least = time;
        best = std::move(choice);
      }
    }
  }
  if (!best && !oversized) {
    throw Error({.code = Code::config_invalid,
                 .message = "the library has no algorithm for this " + problem.key,
                 .help = "try a smaller batch, another --precision, or --device cpu",
                 .because = refusals->empty() ? "it suggested none" : *refusals});
  }
  // What fits may be a fallback engine, a hundred times slower than one that needs a little more.
  constexpr float kGainForMoreRoom = 4;
  if (best && oversized && oversized->algorithm.workspace <= 4 * kWorkspaceCap && least > 2 &&
      run.context().device.free_bytes() > 8 * kWorkspaceCap &&
      kGainForMoreRoom * milliseconds(*oversized, problem,
                                      spare.at_least(oversized->algorithm.workspace), run) <
          least)
    best = oversized;
  if (!best) return *oversized;
  cache_.store(problem.key, {best->fused, best->number, best->algorithm.name});
  return *best;
}

// A fused max(x, 0) may turn NaN into 0 and hide a diverging run. Neither library says what its
// own does, so each algorithm is shown a NaN.
bool Tuner::passes_nan(const Algorithm& algorithm, const Problem& problem, void* workspace) const {
  Spare nans;
  Operands operands = problem.operands;
  const int64_t bytes = problem.bias.format().bytes();
  operands.bias = nans.at_least(bytes);
  check(cudaMemsetAsync(operands.bias, 0xff, bytes, stream_));
  algorithm.launch(operands, workspace);
  float first = 0;
  const Type type = problem.out.type();
  check(cudaMemcpyAsync(&first, operands.out, size_of(type), cudaMemcpyDeviceToHost, stream_));
  check(cudaStreamSynchronize(stream_));
  return is_nan(detail::load_reals<1>(&first, type)[0]);
}

// Timed inside a graph, as it will run: launches from the host would swamp a small kernel.
float Tuner::milliseconds(const Choice& choice, const Problem& problem, void* workspace,
                          Run& run) const {
  const std::unique_ptr<Graph> graph =
      capture(stream_, {{}}, [&](int) { launch(choice, problem, workspace, run); });
  const OwnedEvent start = make_event(cudaEventDefault);
  const OwnedEvent stop = make_event(cudaEventDefault);
  const auto time = [&](int repeats) {
    check(cudaEventRecord(start.get(), stream_));
    for (int i = 0; i < repeats; ++i) graph->launch();
    check(cudaEventRecord(stop.get(), stream_));
    check(cudaEventSynchronize(stop.get()));
    float elapsed = 0;
    check(cudaEventElapsedTime(&elapsed, start.get(), stop.get()));
    return elapsed / static_cast<float>(repeats);
  };
  // A fallback engine can take a thousand times as long as the best: once is enough of that.
  constexpr float kBudget = 1.5F;
  const float first = time(1);
  return first > 10 * kBudget ? first
                              : time(static_cast<int>(std::clamp(kBudget / first, 2.0F, 20.0F)));
}

}  // namespace mini::cuda
