#include "core/engine/device_state.h"

#include "core/base/allowance.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/device/cpu/cpu_device.h"

namespace mini {
namespace {

std::unique_ptr<Device> open_device(const Settings& settings, int local_rank) {
  if (settings.device == DeviceChoice::cpu) return make_cpu_device();
  int count = 0;
  try {
    count = gpu_backend().count();
  } catch (const Error& error) {
    if (settings.device == DeviceChoice::gpu || error.code != Code::no_device) throw;
    log_info(cat("Using the CPU: ", error.message));
    return make_cpu_device();
  }
  const int ordinal = settings.gpu.value_or(local_rank % count);
  if (ordinal < 0 || ordinal >= count) {
    throw Error(
        {.code = Code::no_device,
         .message =
             cat("there is no GPU ", ordinal, ": this machine shows ", counted(count, "GPU")),
         .help =
             "GPUs count from 0: check --gpu, the solver's device_id and CUDA_VISIBLE_DEVICES"});
  }
  return gpu_backend().open(ordinal);
}

int64_t red_zone_for(const Settings& settings) {
  return settings.debug && !settings.separate_buffers ? kAlignment : 0;
}

}  // namespace

DeviceState::DeviceState(const Settings& settings, Ranks& ranks)
    : settings_(settings),
      ranks_(ranks),
      device_(open_device(settings, ranks.local_rank())),
      workspace_(*device_) {
  share_cores();
  if (settings.memory_limit) device_->limit_to(*settings.memory_limit);
  const Precision asked = settings.precision.value_or(Precision::tf32);
  if (asked == Precision::bf16 && device_->kind() == DeviceKind::gpu && !device_->has_tf32()) {
    throw Error({.code = Code::arch_mismatch,
                 .message = cat(device_->name(), " has no bf16, which came with sm_80"),
                 .help = "use --precision fp16 or fp32"});
  }
  if (asked == Precision::tf32 && !device_->has_tf32()) {
    if (settings.precision) log_info(cat("Using fp32: ", device_->name(), " has no tf32"));
    settings_.precision = Precision::fp32;
  } else {
    settings_.precision = asked;
  }
  device_->numerics = {.tf32 = settings_.precision != Precision::fp32 && device_->has_tf32(),
                       .deterministic = settings.deterministic,
                       .tune = settings.tunes()};
}

// Collectives are captured on all ranks or on none, so no rank's own batch may have a say in it.
void DeviceState::connect(bool shapes_vary) {
  collective_ = open_collective(*device_, ranks_);
  captures_collectives_ = collective_->can_be_captured() && !settings_.debug && !shapes_vary;
}

std::string DeviceState::describe() const {
  return cat(device_->name(), ", ", name_of(*settings_.precision), ", ",
             settings_.debug ? "debug" : "release", " mode",
             settings_.deterministic ? ", deterministic" : "");
}

int64_t DeviceState::free_bytes() const {
  const int64_t free =
      device_->free_bytes() / (device_->kind() == DeviceKind::cpu ? ranks_.neighbours() : 1);
  return std::min(free, device_->allowance());
}

int64_t DeviceState::red_zone() const { return red_zone_for(settings_); }

std::shared_ptr<std::byte> DeviceState::allocate(int64_t bytes) const {
  struct Held {
    std::shared_ptr<Device> device;
    Memory memory;
  };
  const auto held = std::make_shared<Held>(Held{device_, device_->allocate(bytes)});
  return {held, held->memory.get()};
}

std::byte* DeviceState::lasting(const std::string& key, int64_t bytes) {
  Block& block = lasting_[key];
  if (!block.memory) {
    block = {allocate(bytes + 2 * red_zone()), bytes};
    device_->set(block.memory.get(), 0, bytes + 2 * red_zone());
  }
  MINI_CHECK(block.bytes == bytes);
  return block.memory.get() + red_zone();
}

std::byte* DeviceState::arena(int64_t bytes) {
  if (bytes > arena_.bytes) {
    device_->wait();
    arena_ = {};
    constexpr int64_t kSlack = 1024;  // cuDNN 9.19 reads a little past some grouped weights
    arena_ = {allocate(bytes + kSlack), bytes};
  }
  return arena_.memory.get();
}

Array DeviceState::read(const void* data, const Format& format) const {
  std::vector<std::byte> bytes(format.bytes());
  device_->copy(bytes.data(), data, format.bytes());
  return decode(bytes, format);
}

void DeviceState::write(void* data, const Format& format, const Array& array) const {
  device_->copy(data, encode(array, format).data(), format.bytes());
}

PlanRequest plan_request(const Settings& settings, std::string scope,
                         std::vector<std::string> param_keys) {
  return {.scope = std::move(scope),
          .param_keys = std::move(param_keys),
          .type = settings.precision == Precision::bf16   ? Type::bf16
                  : settings.precision == Precision::fp16 ? Type::fp16
                                                          : Type::f32,
          .fuse = settings.fuse,
          .red_zone = red_zone_for(settings)};
}

}  // namespace mini
