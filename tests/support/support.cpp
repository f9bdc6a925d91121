#include "tests/support/support.h"

#include <sys/wait.h>

#include <filesystem>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/device/device.h"

namespace mini {

namespace fs = std::filesystem;

std::string error_text(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    std::string text = error.text();
    for (const Report& report : error.further) text += report.text();
    return text;
  }
  return "";
}

Error error_from(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error;
  }
  ADD_FAILURE() << "no error was thrown";
  return Error({});
}

std::ostream& operator<<(std::ostream& out, Code code) { return out << name_of(code); }
std::ostream& operator<<(std::ostream& out, const Array& array) {
  return out << array.shape << ' ' << testing::PrintToString(array.values);
}

std::string installed(const std::string& path) {
  return fs::canonical("/proc/self/exe").parent_path().parent_path() / path;
}
std::string plugin_path(const std::string& name) { return installed("lib/lib" + name + ".so"); }

std::string Outcome::error() const { return err.substr(std::min(err.find("error["), err.size())); }

Outcome shell(const std::string& command) {
  const int status = std::system(
      cat("PATH='", installed("bin"), "':$PATH; (", command, "\n) >.out 2>.err").c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(".out", "output"),
          read_file(".err", "output")};
}

InFolder::InFolder()
    : before_(fs::current_path()), folder_(fs::temp_directory_path() / "minitrain-test-XXXXXX") {
  EXPECT_NE(mkdtemp(folder_.data()), nullptr);
  fs::current_path(folder_);
  setenv("MINI_CACHE_DIR", (folder_ + "/cache").c_str(), 1);
  quieten_log(true);
}

InFolder::~InFolder() {
  fs::current_path(before_);
  fs::remove_all(folder_);
}

void OnGpu::SetUp() {
  try {
    gpu_backend().count();
  } catch (const Error& error) {
    const char* required = std::getenv("MINI_REQUIRE_GPU");
    if (required != nullptr && std::string_view(required) == "1") FAIL() << error.text();
    GTEST_SKIP() << error.message;
  }
}

void OnEachDevice::SetUp() {
  if (on_gpu()) OnGpu::SetUp();
}

Settings OnEachDevice::settings(bool debug) {
  return {
      .device = GetParam(), .debug = debug, .precision = Precision::fp32, .deterministic = true};
}

std::string OnEachDevice::flags() {
  return cat(" --device ", on_gpu() ? "gpu" : "cpu", " --precision fp32 --deterministic ");
}

std::vector<std::string> messages(const std::vector<Report>& reports) {
  std::vector<std::string> texts;
  for (const Report& report : reports) texts.push_back(report.message);
  return texts;
}

}  // namespace mini
