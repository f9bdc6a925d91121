// What the tests share.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/engine/settings.h"
#include "core/tensor/array.h"

namespace mini {

// The text of the error that `work` throws, or "" if it throws none.
std::string error_text(const std::function<void()>& work);

// The error that `work` must throw.
Error error_from(const std::function<void()>& work);

std::vector<std::string> messages(const std::vector<Report>& reports);

std::ostream& operator<<(std::ostream& out, Code code);
std::ostream& operator<<(std::ostream& out, const Array& array);

// Beside the test program: installed("lib/libplanted.so").
std::string installed(const std::string& path);
std::string plugin_path(const std::string& name);

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;

  std::string error() const;  // standard error from "error[" on
};

// Runs a shell command with the tools on its PATH.
Outcome shell(const std::string& command);

// A bare chroot has none.
inline bool has_terminals() { return shell("script -qec true /dev/null </dev/null").status == 0; }

// Each test runs in a fresh folder, which is the working directory.
class InFolder : public testing::Test {
 protected:
  InFolder();
  ~InFolder() override;

 private:
  std::string before_;
  std::string folder_;
};

// Skips where there is no GPU, or fails under MINI_REQUIRE_GPU=1.
class OnGpu : public InFolder {
 protected:
  void SetUp() override;
};

class OnEachDevice : public OnGpu, public testing::WithParamInterface<DeviceChoice> {
 protected:
  void SetUp() override;
  static bool on_gpu() { return GetParam() == DeviceChoice::gpu; }
  static Settings settings(bool debug = false);  // fp32 and deterministic
  static std::string flags();                    // the same for a tool
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define MINI_ON_EACH_DEVICE(Suite)                                    \
  using Suite = OnEachDevice;                                         \
  INSTANTIATE_TEST_SUITE_P(                                           \
      , Suite, testing::Values(DeviceChoice::cpu, DeviceChoice::gpu), \
      [](const auto& test) { return test.param == DeviceChoice::cpu ? "Cpu" : "Gpu"; })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace mini
