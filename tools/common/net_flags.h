// The flags that every tool that runs a net shares.
#pragma once

#include "core/engine/trace.h"
#include "core/model/model.h"
#include "core/train/training_setup.h"
#include "tools/common/command_line.h"

namespace mini {

class NetFlags {
 public:
  // Call it after the tool's own flags. `phase` is the default of --phase, or "" for no such flag.
  void add_to(CommandLine& line, const std::string& phase);
  void add_trace_to(CommandLine& line);

  std::vector<int> gpus() const;  // that --gpu names
  void require_gpus() const;

  // These load the plugins first. A host's ranks take the GPUs in turn.
  Settings settings(int local_rank = 0) const;
  TrainingRequest setup(const std::string& solver, const Words& weights,
                        const std::string& snapshot, int local_rank = 0) const;
  std::unique_ptr<Model> model(const std::string& prototxt, const Words& weights,
                               NetRequest request = {}, bool tune = true) const;

  Options net(const std::string& prototxt) const;  // with what --set changes
  NetState state() const;
  std::unique_ptr<Trace> trace() const;  // null without --trace

 private:
  std::string device_ = "auto";
  std::string gpu_;
  std::string mode_ = "release";
  std::string precision_;
  std::string phase_;
  bool deterministic_ = false;
  bool no_fuse_ = false;
  bool python_layers_ = false;  // hand_to_python() has acted on it
  bool separate_buffers_ = false;
  std::optional<int64_t> seed_;
  std::optional<int64_t> level_;
  std::optional<double> memory_limit_;
  Words stages_;
  Words overrides_;
  Words plugins_;
  Words allow_;
  Words deny_;
  std::string trace_;
  std::optional<int64_t> trace_iterations_;
};

}  // namespace mini
