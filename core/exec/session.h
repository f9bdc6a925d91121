// A device, and the memory that all the nets of one job share on it.
#pragma once

#include "core/exec/settings.h"
#include "core/exec/workspace.h"
#include "core/plan/plan.h"
#include "core/tensor/array.h"

namespace mini {

class Session {
 public:
  explicit Session(const Settings& settings);

  const Settings& settings() const { return settings_; }  // with the precision decided
  Device& device() const { return *device_; }
  Workspace& workspace() { return workspace_; }
  std::string describe() const;

  // Bytes on both sides of each buffer, where debug mode looks for overruns.
  int64_t red_zone() const;

  // Zero when first asked for, and from then on the same memory.
  std::byte* lasting(const std::string& key, int64_t bytes);
  bool has(const std::string& key) const { return lasting_.contains(key); }

  // One arena serves every plan, since only one runs at a time. Growing moves it.
  std::byte* arena(int64_t bytes);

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
    Memory memory;
    int64_t bytes = 0;
  };

  Settings settings_;
  std::unique_ptr<Device> device_;
  Workspace workspace_;
  Block arena_;
  std::map<std::string, Block> lasting_;
};

// A request that follows the settings; the caller adds what it wants computed.
PlanRequest plan_request(const Settings& settings, std::string scope,
                         std::vector<std::string> param_keys);

}  // namespace mini
