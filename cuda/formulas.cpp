#include "cuda/formulas.h"

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <exception>

#include "core/base/fault.h"
#include "core/formula/formula.h"
#include "core/plan/plan.h"
#include "cuda/compiler.h"
#include "cuda/status.h"

namespace mini::cuda {
namespace {

// The tools must start without a driver, so it is not linked. Its statuses are the runtime's.
template <class Function>
Function* from_driver(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* found = dlsym(driver, name);
  if (found == nullptr) fail(cudaErrorInsufficientDriver);
  return reinterpret_cast<Function*>(found);
}

#define MINI_DRIVER(name, ...)                                    \
  [&] {                                                           \
    static auto* const call = from_driver<decltype(name)>(#name); \
    return static_cast<cudaError_t>(call(__VA_ARGS__));           \
  }()

int64_t most_partials(const Kernel& kernel, const Step& step) {
  for (const Instruction& i : kernel.code) {
    if (is_total(i.verb))
      return step.arguments[i.arguments[0]].operand.format.bytes() /
             (count_of(i.dims) * (i.wide ? 8 : 4));
  }
  return 0;
}

bool is_large(const Kernel& kernel, const Step& step) {
  constexpr int64_t kMostElements = 1 << 30;
  const auto large = [](const Argument& a) {
    return a.operand.format.shape.count() > kMostElements;
  };
  return count_of(kernel.domain) > kMostElements || std::ranges::any_of(step.arguments, large);
}

}  // namespace

struct Formulas::Function {
  std::shared_ptr<void> module;
  CUfunction handle = nullptr;
};

struct Formulas::Launch {
  Blocks blocks;
  KernelSource source;
  std::shared_ptr<const Function> function;
  int64_t parts = 1;
};

std::shared_ptr<const Formulas::Function> Formulas::load(const std::string& code) {
  CUmodule module = nullptr;
  check(MINI_DRIVER(cuModuleLoadData, &module, code.data()));
  Function function{
      {nullptr, [module](void* /*nothing*/) { MINI_DRIVER(cuModuleUnload, module); }}};
  check(MINI_DRIVER(cuModuleGetFunction, &function.handle, module, "formula"));
  return std::make_shared<Function>(std::move(function));
}

// Blocks that end in sums, or that start by loading weights, take several turns: as many are
// launched as the card holds at once.
int64_t Formulas::parts_of(const Kernel& kernel, const Launch& launch) const {
  const Blocks& b = launch.blocks;
  const bool sums = kernel.has(is_partial);
  if (!sums && kernel.find(Verb::weigh) == nullptr) return b.parts;
  int resident = 0;
  check(MINI_DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, &resident, launch.function->handle,
                    b.threads, b.shared_bytes));
  const int64_t wave = int64_t{resident} * card_.multiProcessorCount * (b.groups > 1 ? 4 : 1);
  return std::clamp<int64_t>(wave / (b.tiles * b.groups), 1,
                             sums ? std::min(b.parts, kernel.most_parts) : b.parts);
}

void Formulas::prepare(const std::vector<const Step*>& steps) {
  std::vector<std::pair<const Kernel*, Launch>> launches;
  std::map<std::string, std::string> texts;
  for (const Step* step : steps) {
    const auto& kernel = std::any_cast<const Kernel&>(step->constants);
    if (kernel.prepared) continue;
    const Blocks blocks = Blocks::of(kernel, most_partials(kernel, *step));
    const KernelSource source = KernelSource::of(
        kernel, blocks, static_cast<int>(step->arguments.size()), is_large(kernel, *step));
    if (const std::string key = source.head + source.body; !functions_.contains(key))
      texts.try_emplace(key, source.whole_text());
    launches.emplace_back(&kernel, Launch{blocks, source});
  }

  std::vector<std::pair<std::string, std::string>> fresh(texts.begin(), texts.end());
  std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic) if (fresh.size() > 1)
  for (auto& entry : fresh) {
    try {
      entry.second = compile(entry.second, 10 * card_.major + card_.minor);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);

  for (const auto& [key, code] : fresh) functions_[key] = load(code);
  for (auto& [kernel, launch] : launches) {
    launch.function = functions_.at(std::exchange(launch.source.head, {}) +
                                    std::exchange(launch.source.body, {}));
    launch.parts = parts_of(*kernel, launch);
    kernel->prepared = std::make_shared<Launch>(std::move(launch));
  }
}

void Formulas::launch(const StepContext& context) {
  const auto& kernel = context.constants<Kernel>();
  if (!kernel.prepared) prepare({&context.step});
  const auto& [blocks, source, function, parts] =
      *static_cast<const Launch*>(kernel.prepared.get());

  std::vector<const void*> addresses;
  addresses.reserve(context.tensors.size() + 2);
  for (const Tensor& tensor : context.tensors) addresses.push_back(tensor.raw());
  addresses.push_back(&context.state->job_batch);
  addresses.push_back(context.findings);
  std::vector<int64_t> argument = source.argument(addresses, parts);
  void* arguments[] = {argument.data()};

  // From Hopper on, it gets ready while the kernel before it still runs.
  CUlaunchAttribute early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{static_cast<unsigned>(blocks.tiles * blocks.groups * parts),
                              1,
                              1,
                              static_cast<unsigned>(blocks.threads),
                              1,
                              1,
                              static_cast<unsigned>(blocks.shared_bytes),
                              stream_,
                              &early,
                              card_.major >= 9 ? 1U : 0U};
  check(MINI_DRIVER(cuLaunchKernelEx, &config, function->handle, arguments, nullptr));
}

}  // namespace mini::cuda
