// Debug mode: the checks between steps. The steps themselves are those of release mode.
//
// Between two steps, one launch probes what the first touched and poisons what the second will
// write. The host fetches the findings after a validator, before a custom layer and at the end of a
// pass, and then judges the steps in order.
#pragma once

#include "core/base/fault.h"
#include "core/engine/executor.h"
#include "core/plan/diagnosis.h"
#include "core/plan/probe.h"

namespace mini {

class DebugChecker : public Observer {
 public:
  explicit DebugChecker(Executor& executor);

  void begin(int64_t batch, bool new_iteration);
  void before(int step) override;
  void after(int step) override;
  bool checks_everything() const override { return true; }

  // Waits, and judges the steps that have run since it last did.
  void settle();

  int blamed_step() const { return blamed_step_; }  // after a check has thrown

 private:
  // An infinity can be meant, as in a mask before a softmax. Each buffer that holds one remembers
  // where it began, and that place is blamed only if it leads to a NaN or a loss that is not
  // finite.
  struct Infinity {
    Report report;
    int step;
  };

  struct Known {
    bool probed = false;
    uint64_t hash = 0;
    int hashed_at = -1;  // the step
    std::shared_ptr<const Infinity> infinity;
  };

  // A step whose findings are on their way. Each list of them starts at an index into results_.
  struct Awaited {
    int step = 0;
    std::vector<Operand> met;  // read before any step wrote them
    int64_t met_at = 0;
    int64_t arguments_at = -1;        // none for a step that is not probed
    std::vector<bool> hashed;         // by argument
    std::vector<Format> temporaries;  // whose findings follow the arguments'
  };

  void queue_probe(const Tensor& tensor, Probing::Scope scope = {});
  void queue_paint(const Tensor& tensor, bool poisons);
  void launch_probes();
  void clear_findings();
  void fetch_findings();
  int64_t* reached() const { return reinterpret_cast<int64_t*>(reached_.get()); }
  Tensor raw_bytes(void* data, int64_t count) const;
  bool hashes(int step, const Argument& argument) const;
  bool is_tallied(const Argument& argument) const;

  std::byte* lend(const Format& format);
  std::vector<uint64_t> hash_bystanders();

  void judge_record(const FaultRecord& record);
  void judge_red_zones(const Awaited& awaited);
  void judge_arguments(const Awaited& awaited);
  void judge_values(int step, const Operand& operand, const Findings& found,
                    const std::shared_ptr<const Infinity>& inherited);
  void judge_bystanders();
  [[noreturn]] void fail_for_stray_write(int buffer, int after, int before);
  [[noreturn]] void fail(Report report, int step);
  [[noreturn]] void fail(const Infinity& infinity);

  Executor& executor_;
  DeviceState& device_state_;
  const Plan& plan_;
  Diagnosis diagnosis_;
  std::vector<int> custom_steps_;
  std::vector<bool> tallied_;    // by buffer
  std::vector<Known> known_;     // by buffer
  std::vector<int> bystanders_;  // lasting buffers that nothing writes among the custom steps
  std::vector<uint64_t> bystander_hashes_;
  std::vector<int> probed_at_;  // by buffer: the last step after which its hash was asked for
  Workspace temporaries_;       // of custom layers, with red zones
  std::vector<Tensor> lent_;
  std::vector<Awaited> awaited_;
  int64_t capacity_;
  int64_t used_;
  Memory findings_;                // on the device
  std::vector<Findings> results_;  // as last fetched
  Memory reached_;                 // how many findings the device has come to
  std::vector<Tensor> queued_;
  std::vector<Probing::Scope> scopes_;
  int64_t batch_ = 0;
  int blamed_step_ = -1;
};

}  // namespace mini
