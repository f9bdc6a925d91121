// Chooses among a library's algorithms for a convolution or a product, and remembers the choice.
#pragma once

#include <optional>

#include "core/device/device.h"
#include "cuda/status.h"
#include "cuda/tuning_cache.h"

namespace mini::cuda {

// The same whatever memory is free, so that --deterministic picks the same algorithm.
inline constexpr int64_t kWorkspaceCap = int64_t{256} << 20;

struct Operands {
  void* a;
  void* b;
  void* out;
  void* bias;
  void* addend = nullptr;
  void* gelu = nullptr;
  void* mask = nullptr;
  void* sums = nullptr;
  void* squares = nullptr;
};

struct Algorithm {
  std::string name;
  int64_t workspace = 0;
  std::function<void(const Operands&, void* workspace)> launch;
};

// A library's suggestions, best guess first. Building one may fail, and may take a while.
struct Candidates {
  int count = 0;
  std::function<std::optional<Algorithm>(int)> build;
  std::function<bool(int)> compiles = [](int) { return false; };  // when it is built
};

struct Problem {
  std::string key;  // says all that an algorithm depends on
  Operands operands;
  Tensor out;  // with a row for each pixel
  Tensor bias;
  bool relu = false;
  Tensor gelu;
  int64_t largest = 0;  // the most elements in one tensor

  // With `fused`, algorithms that also add the bias and take the ReLU, or mask and sum. What the
  // library says in refusing is added to `refusals`.
  std::function<Candidates(bool fused, std::shared_ptr<std::string> refusals)> candidates;

  // An unfused algorithm by its name, where the library can: in a tenth of the time that the
  // suggestions take, and a twentieth of their memory.
  std::function<std::optional<Algorithm>(const std::string&)> named = [](const std::string&) {
    return std::nullopt;
  };
};

class Tuner {
 public:
  Tuner(cudaStream_t stream, const Numerics& numerics, const std::string& machine)
      : stream_(stream), numerics_(numerics), cache_(machine) {}

  void run(const Problem& problem, Run& run);

 private:
  struct Choice {
    Algorithm algorithm;
    bool fused = false;
    int number = 0;
  };

  Choice choose(const Problem& problem, Run& run);
  std::optional<Choice> recall(const Problem& problem);
  std::optional<Choice> first_ready(const Problem& problem);
  void launch(const Choice& choice, const Problem& problem, void* workspace, Run& run) const;
  bool passes_nan(const Algorithm& algorithm, const Problem& problem, void* workspace) const;
  float milliseconds(const Choice& choice, const Problem& problem, void* workspace, Run& run) const;

  cudaStream_t stream_;
  const Numerics& numerics_;
  TuningCache cache_;
  std::map<std::string, std::weak_ptr<const Choice>> chosen_;  // the plans that use them own them
  std::map<std::string, std::string> guessed_;  // first_ready()'s names, which outlive those plans
};

}  // namespace mini::cuda
