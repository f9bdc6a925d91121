// Debug mode: the checks between steps. The steps themselves are those of release mode.
#pragma once

#include "core/check/diagnosis.h"
#include "core/check/probe.h"
#include "core/exec/executor.h"

namespace mini {

class Inspector : public Observer {
 public:
  explicit Inspector(Executor& executor);

  void begin(int64_t batch, bool new_iteration);
  void before(int step) override;
  void after(int step) override;
  bool checks_everything() const override { return true; }

  int blamed_node() const { return blamed_node_; }  // in the plan, after a check has thrown

 private:
  // An infinity can be meant, as in a mask before a softmax. Each buffer that holds one remembers
  // where it began, and that place is blamed only if it leads to a NaN or a loss that is not
  // finite.
  struct Infinity {
    Report report;
    int node;
  };

  struct Known {
    std::optional<uint64_t> hash;
    std::shared_ptr<const Infinity> infinity;
  };

  // Memory that a custom layer has no business with. `buffer` is -1 for a gap in the arena.
  struct Bystander {
    int buffer;
    Tensor bytes;
    uint64_t hash = 0;
  };

  std::vector<Findings> probe(const std::vector<Tensor>& tensors);
  std::vector<Tensor> red_zones(const Step& step);
  Tensor raw_bytes(std::byte* data, int64_t count) const;
  bool is_custom(const Step& step) const;

  void meet_inputs(int step);
  void watch_bystanders(int step);
  void check_record();
  void check_red_zones(int step);
  void check_bystanders(int step);
  void check_arguments(int step);
  void check_values(int step, const Operand& operand, const Findings& found,
                    const std::shared_ptr<const Infinity>& inherited);
  void poison_the_dead(int step);
  [[noreturn]] void fail(Report report, int step);
  [[noreturn]] void fail(const Infinity& infinity);

  Executor& executor_;
  Session& session_;
  const Plan& plan_;
  Diagnosis diagnosis_;
  bool has_custom_layer_;
  std::vector<Known> known_;  // by buffer
  std::vector<Bystander> bystanders_;
  Memory results_;
  int64_t results_bytes_ = 0;
  int64_t batch_ = 0;
  int blamed_node_ = -1;
};

}  // namespace mini
