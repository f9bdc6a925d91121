#include "core/api/layer_check.h"

#include <algorithm>
#include <cstdlib>

#include "core/api/seeded_net.h"
#include "core/audit/audit.h"
#include "core/base/log.h"

namespace mini {
namespace {

bool has_gpu() {
  try {
    return gpu_backend().count() > 0;
  } catch (const Error& error) {
    const char* required = std::getenv("MINI_REQUIRE_GPU");
    if (required != nullptr && std::string_view(required) == "1") throw;
    log_warning({Code::gpu_unchecked, "The GPU was not checked: " + error.message});
    return false;
  }
}

std::string check_on(DeviceChoice device, const std::string& prototxt, double tolerance) {
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    SeededNet seeded(
        prototxt, {.device = device, .debug = true, .precision = precision, .deterministic = true});
    seeded.load();
    const auto warnings = seeded.model.runner().audit(
        {.thorough = true, .built_in = true, .gradient_tolerance = tolerance});
    if (warnings && !warnings->empty()) return warnings->front().text();
    seeded.run();
    const Device& used = seeded.model.device_state().device();
    if (std::ranges::none_of(seeded.model.net().nodes.back().bottoms, &PortSpec::any_type) ||
        (used.kind() == DeviceKind::gpu && !used.has_tf32()))
      break;
  }
  return "";
}

}  // namespace

std::string check_layer(const std::string& layer, const std::vector<Shape>& bottoms,
                        const CheckOptions& options) {
  const std::string prototxt = net_around(layer, bottoms, options.tops);
  try {
    const bool on_gpu = options.on_gpu && has_gpu();
    try {
      std::string problem = check_on(DeviceChoice::cpu, prototxt, options.tolerance);
      if (!problem.empty()) return problem;
    } catch (const Error& error) {
      if (error.code != Code::no_device || !on_gpu) throw;  // it runs only on a GPU
    }
    return on_gpu ? check_on(DeviceChoice::gpu, prototxt, options.tolerance) : "";
  } catch (const Error& error) {
    return error.text();
  }
}

}  // namespace mini
