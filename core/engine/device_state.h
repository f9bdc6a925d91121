// A device, and the memory that all the nets of one job share on it.
#pragma once

#include "core/base/fault.h"
#include "core/device/workspace.h"
#include "core/engine/settings.h"
#include "core/plan/plan.h"
#include "core/ranks/ranks.h"
#include "core/tensor/array.h"

namespace mini {

class DeviceState {
 public:
  explicit DeviceState(const Settings& settings, Ranks& ranks = Ranks::alone());

  // For plans with collectives. Every rank must call it.
  void connect(bool shapes_vary);
  bool captures_collectives() const { return captures_collectives_; }
  Collective* collective() const { return collective_.get(); }
  Ranks& ranks() const { return ranks_; }

  const Settings& settings() const { return settings_; }  // with the precision decided
  Device& device() const { return *device_; }
  Workspace& workspace() { return workspace_; }
  std::string describe() const;
  int64_t free_bytes() const;  // that this rank may still take

  // Bytes on both sides of each buffer, where debug mode looks for overruns.
  int64_t red_zone() const;

  // This memory, and what hold() gives, may outlive the DeviceState.
  std::shared_ptr<std::byte> allocate(int64_t bytes) const;

  // Zero when first asked for, and from then on the same memory.
  std::byte* lasting(const std::string& key, int64_t bytes);
  std::shared_ptr<void> hold(const std::string& key) const { return lasting_.at(key).memory; }
  bool has(const std::string& key) const { return lasting_.contains(key); }
  void forget(const std::string& key) { lasting_.erase(key); }
  std::string fresh_suffix() { return '@' + std::to_string(suffixes_++); }  // for a key

  PassState* state(const std::string& scope) {
    return reinterpret_cast<PassState*>(lasting(scope + "/state", sizeof(PassState)));
  }

  // One arena serves every plan, since only one runs at a time. Growing moves it.
  std::byte* arena(int64_t bytes);
  std::span<std::byte> whole_arena() const {
    return {arena_.memory.get(), static_cast<size_t>(arena_.bytes)};
  }

  Array read(const void* data, const Format& format) const;
  void write(void* data, const Format& format, const Array& array) const;
  Array read(const std::string& key, const Format& format) {
    return read(lasting(key, format.bytes()), format);
  }
  void write(const std::string& key, const Format& format, const Array& array) {
    write(lasting(key, format.bytes()), format, array);
  }

  template <class T>
  T fetch(const void* data) const {
    T value;
    device_->copy(&value, data, sizeof(T));
    return value;
  }

  template <class T>
  void put(void* data, const T& value) const {
    device_->copy(data, &value, sizeof(T));
  }

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
  };

  Settings settings_;
  Ranks& ranks_;
  std::shared_ptr<Device> device_;
  std::unique_ptr<Collective> collective_;
  Workspace workspace_;
  Block arena_;
  std::map<std::string, Block> lasting_;
  int64_t suffixes_ = 0;
  bool captures_collectives_ = false;
};

// A request that follows the settings; the caller adds what it wants computed.
PlanRequest plan_request(const Settings& settings, std::string scope,
                         std::vector<std::string> param_keys);

}  // namespace mini
