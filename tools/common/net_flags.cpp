#include "tools/common/net_flags.h"

#include <charconv>
#include <numeric>

#include "core/base/text.h"
#include "core/base/warnings.h"
#include "core/config/overrides.h"
#include "core/config/prototxt.h"

namespace mini {

void NetFlags::add_to(CommandLine& line, const std::string& phase) {
  line.group("The net");
  phase_ = phase;
  if (!phase.empty()) line.choice("--phase", phase_, {"TRAIN", "TEST"}, "Default: " + phase);
  line.comma_list("--stage", stages_, "A,B", "Stages for the layers' include and exclude rules");
  line.integer("--level", level_, INT32_MIN, "The level for those rules");
  line.texts("--plugin", plugins_, "LIB.so", "Load custom layers");
  line.flag("--python-layers", python_layers_, "Let the net run the Python modules that it names");
  line.texts("--set", overrides_, "FIELD=VALUE",
             "Change a field of the solver, or as LAYER.BLOCK.FIELD one of a layer");
  line.group("Warnings");
  line.comma_list("--allow", allow_, "CODE,CODE|all", "Silence these");
  line.comma_list("--deny", deny_, "CODE,CODE|all", "Make these errors, with status 3");
  line.group("How to run");
  line.choice("--device", device_, {"auto", "cpu", "gpu"},
              "auto follows solver_mode, and uses the CPU if there is no GPU");
  line.text("--gpu", gpu_, "0,1|all",
            "Which GPUs; only mini_train uses more than the first. Implies --device gpu");
  line.choice("--mode", mode_, {"release", "debug"},
              "debug checks every step, and computes the same");
  line.choice("--precision", precision_, {"fp32", "tf32", "bf16", "fp16"},
              "Default: tf32 on a GPU that has it, else fp32");
  line.flag("--deterministic", deterministic_,
            "The same seed gives the same bits on the same machine");
  line.integer("--seed", seed_, 0, "In place of the solver's random_seed");
  line.real("--memory-limit", memory_limit_, 0, 1e6, "GiB of the device that the job may take");
  line.flag("--no-fuse", no_fuse_, "Run each layer on its own, for comparison");
  line.flag("--separate-buffers", separate_buffers_,
            "One allocation for each buffer, for compute-sanitizer");
}

void NetFlags::add_trace_to(CommandLine& line) {
  line.text("--trace", trace_, "FILE", "Record what each layer computes, for mini_diff (slow)");
  line.integer("--trace-iterations", trace_iterations_, 1, "Record only the first N iterations");
}

std::vector<int> NetFlags::gpus() const {
  if (!gpu_.empty() && device_ == "cpu")
    usage_error("--gpu is given with --device cpu", "remove one of the two");
  std::vector<int> numbers(gpu_ == "all" ? gpu_backend().count() : 0);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (gpu_.empty() || gpu_ == "all") return numbers;
  bool whole = true;
  for (const std::string& word : split(gpu_, ',')) {
    const char* end = word.data() + word.size();
    const auto [stop, status] = std::from_chars(word.data(), end, numbers.emplace_back());
    whole &= stop == end && status == std::errc{};
  }
  if (whole && !numbers.empty()) return numbers;
  usage_error(cat("--gpu cannot be \"", gpu_, '"'), "give GPUs' numbers, such as 0 or 0,1, or all");
}

void NetFlags::require_gpus() const {
  if (!gpus().empty()) gpu_backend().count();
}

Settings NetFlags::settings(int local_rank) const {
  if (const std::shared_ptr<Warnings> warnings = Warnings::present())
    warnings->choose(allow_, deny_);
  for (const std::string& plugin : plugins_) load_plugin(plugin);
  Settings s{
      .debug = mode_ == "debug", .deterministic = deterministic_, .fuse = !no_fuse_, .seed = seed_};
  s.separate_buffers |= separate_buffers_;
  if (memory_limit_) s.memory_limit = static_cast<int64_t>(*memory_limit_ * (1 << 30));
  if (device_ != "auto") s.device = device_ == "cpu" ? DeviceChoice::cpu : DeviceChoice::gpu;
  if (const std::vector<int> named = gpus(); !named.empty()) {
    s.device = DeviceChoice::gpu;
    s.gpu = named[local_rank % named.size()];
  }
  if (!precision_.empty())
    s.precision = precision_ == "fp32"   ? Precision::fp32
                  : precision_ == "tf32" ? Precision::tf32
                  : precision_ == "bf16" ? Precision::bf16
                                         : Precision::fp16;
  return s;
}

TrainingRequest NetFlags::setup(const std::string& solver, const Words& weights,
                                const std::string& snapshot, int local_rank) const {
  TrainingRequest request{solver, weights, snapshot, settings(local_rank)};
  request.settings.level = level_;
  request.settings.stages = stages_;
  request.overrides = overrides_;
  return request;
}

std::unique_ptr<Model> NetFlags::model(const std::string& prototxt, const Words& weights,
                                       NetRequest request, bool tune) const {
  Settings how = settings();
  how.tune = tune;
  request.state = state();
  auto model = std::make_unique<Model>(net(prototxt), std::move(request), weights, how);
  throw_denied_warnings();
  return model;
}

Options NetFlags::net(const std::string& prototxt) const {
  return Overrides::applied(overrides_, read_prototxt(Prototxt::net, prototxt));
}

NetState NetFlags::state() const {
  return {phase_ == "TRAIN" ? Phase::train : Phase::test, level_, stages_};
}

std::unique_ptr<Trace> NetFlags::trace() const {
  if (trace_.empty() && trace_iterations_)
    usage_error("--trace-iterations is given without --trace", "add --trace FILE");
  return trace_.empty() ? nullptr
                        : std::make_unique<Trace>(trace_, trace_iterations_.value_or(INT64_MAX));
}

}  // namespace mini
