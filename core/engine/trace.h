// A record of what each layer computed, small enough to keep and good enough to compare.
#pragma once

#include <array>
#include <fstream>

#include "core/engine/batch_runner.h"

namespace mini {

// An array in a few numbers. Each element goes with a random sign into one of the buckets, so the
// distance between two sketches estimates the distance between their arrays, to about an eighth.
struct Sketch {
  static constexpr int kBuckets = 32;

  static Sketch of(const Array& array);
  double distance(const Sketch& other) const;

  std::vector<int64_t> shape;
  uint64_t hash = 0;  // of the exact bits
  double norm = 0;
  std::array<double, kBuckets> buckets = {};
};

struct TraceEntry {
  int64_t iteration = 0;
  std::string phase;
  int64_t batch = 0;
  std::string pass;
  std::string layer;
  std::string blob;
  Sketch sketch;
};

// Writes JSON lines: a header, then an entry for each top, gradient and updated weight.
class Trace {
 public:
  // Keeps the first `iterations` that it sees.
  Trace(const std::string& path, int64_t iterations);
  ~Trace();

  void watch(BatchRunner& runner);

  // Without it, the batch's number stands for the iteration.
  void set_iteration(int64_t iteration) { iteration_ = iteration; }

 private:
  class Watcher;

  std::string path_;
  std::ofstream out_;
  int64_t iterations_;
  std::optional<int64_t> first_;
  std::optional<int64_t> iteration_;
  std::vector<std::unique_ptr<Watcher>> watchers_;
};

class TraceReader {
 public:
  explicit TraceReader(const std::string& path);

  const std::string& run() const { return run_; }  // its device and settings
  const std::string& precision() const { return precision_; }
  std::optional<TraceEntry> next();

 private:
  std::string path_;
  std::ifstream in_;
  int line_ = 1;
  std::string run_;
  std::string precision_;
};

}  // namespace mini
