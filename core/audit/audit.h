// The audit of one layer: first alone on a bench, and then in its place in the net.
#pragma once

#include "core/audit/bench.h"

namespace mini::audit {

struct Scope {
  // Adds the search for races through views, the other device, and the two warnings.
  bool thorough = false;
  bool built_in = false;     // those layers too
  bool after_fault = false;  // then layers that are alike are all audited, and not only the first
  double gradient_tolerance = 1e-2;
};

// The three calls come in this order. Each throws what it finds.
class LayerAudit {
 public:
  explicit LayerAudit(Subject subject);
  ~LayerAudit();

  // Before the layer's forward runs in the net. False if its inputs are already wrong.
  bool run_alone(const Scope& options, std::vector<Report>& warnings);
  void check_forward_in_place(const std::function<void()>& run_in_net);  // which runs it there
  void check_backward_in_place();  // once the other layers have run forward

 private:
  // The first elements of a result, as the layer gives it alone.
  struct Glimpse {
    Slot slot;
    std::vector<float> values;
    Tolerance tolerance;
    int64_t flips;
  };

  Device& device() const;
  bool runs_on_cpu(Bench& twin);  // and leaves its results as its references
  void explain_on_cpu(Bench& bench);
  void compare_devices();
  std::optional<Gap> gap_in_place(Bench& bench, const Cell& cell) const;
  [[noreturn]] void refuse_in_place(Bench& bench, const Gap& gap, const std::string& help);

  Subject subject_;
  std::unique_ptr<Device> cpu_;
  std::unique_ptr<Bench> bench_;
  std::vector<Glimpse> glimpses_;
};

}  // namespace mini::audit
