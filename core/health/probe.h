// Measures each layer on the device, in the course of a real iteration. It only reads the net's
// memory.
#pragma once

#include "core/engine/batch_runner.h"
#include "core/plan/vitals.h"

namespace mini::health {

// Of a layer's first top, or of the last layer's where several were fused.
struct Vitals {
  std::string name;
  int node = -1;  // in the net: of fused layers the one with bounds, or else the last
  double mean = 0;
  double size = 0;       // the root of the mean square, as are the others
  double spread = 0;     // across the samples, or across the one sample
  double saturated = 0;  // the share of zeros, or of values at the layer's bounds
  std::optional<double> gradient;
  std::optional<double> weight;  // of its first parameter that learns
  std::optional<double> update;

  std::optional<double> update_ratio() const {
    return weight && *weight > 0 ? std::optional(*update / *weight) : std::nullopt;
  }
};

struct Reading {
  int64_t iteration = 0;
  double loss = 0;               // the mean over the last few batches
  std::map<int, Vitals> layers;  // by value
};

class Probe : public Observer {
 public:
  explicit Probe(BatchRunner& runner);

  void before(int step) override;
  void after(int step) override;
  std::map<int, Vitals> take();  // once the iteration is done

 private:
  enum class Kind : uint8_t { output, lone_output, gradient, weight };

  struct Measure {
    Kind kind;
    int value;
  };

  void group_layers();
  void measure(Kind kind, int value, const Tensor& a, const Tensor& b, Edges edges = {});
  void measure_output(int value, const Operand& operand);
  void each_weight(const Step& update,
                   const std::function<void(int, const Tensor&, const Tensor&)>& act);

  BatchRunner& runner_;
  Memory sums_;
  Memory old_weights_;
  std::vector<Measure> measures_;
  std::map<int, int> value_of_param_;
  std::vector<int> stands_for_;  // by value: the one that is measured for it, or -1
  std::set<int> with_output_, with_gradient_;
  std::map<int, Vitals> named_;  // by value
};

}  // namespace mini::health
