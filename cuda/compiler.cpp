#include "cuda/compiler.h"

#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "core/base/checksum.h"
#include "core/base/error.h"
#include "core/base/random.h"
#include "core/base/text.h"
#include "cuda/machine.h"
#include "cuda/tuning_cache.h"

namespace mini::cuda {
namespace {

void check(nvrtcResult status, const std::string& log = "") {
  if (status == NVRTC_SUCCESS) return;
  throw Error({.code = Code::device_fault,
               .message = cat("NVRTC could not compile a kernel: ", nvrtcGetErrorString(status)),
               .help = "check that NVRTC and its builtins library are of one release of CUDA",
               .because = log.substr(0, 1000)});
}

// A card that is newer than the compiler takes the PTX of the newest that it knows.
std::string target_for(int architecture) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [&](int one) { return one > architecture; });
  return known.empty() || known.back() == architecture ? cat("sm_", architecture)
                                                       : cat("compute_", known.back());
}

std::string run_compiler(const std::string& source, const std::string& target) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "formula.cu", 0, nullptr, nullptr));
  const std::shared_ptr<void> owner(nullptr,
                                    [&](void* /*nothing*/) { nvrtcDestroyProgram(&program); });
  const auto fetch = [&](auto size_of, auto content_of) {
    size_t size = 0;
    check(size_of(program, &size));
    std::string content(size, '\0');
    check(content_of(program, content.data()));
    return content;
  };

  const std::string flag = "--gpu-architecture=" + target;
  const char* options[] = {flag.c_str(), "--std=c++17", "--device-as-default-execution-space",
                           "--disable-warnings"};
  const nvrtcResult status = nvrtcCompileProgram(program, std::size(options), options);
  check(status, fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  return target.starts_with("sm_") ? fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN)
                                   : fetch(nvrtcGetPTXSize, nvrtcGetPTX);
}

std::string seal_of(const std::string& key, const std::string& code) {
  return cat(checksum_of(key + code), '\n');
}

}  // namespace

// A file is a checksum and the code. One that is damaged, or half written, is compiled again.
std::string compile(const std::string& source, int architecture) {
  std::array<int, 2> version{};
  check(nvrtcVersion(version.data(), &version[1]));
  const std::string target = target_for(architecture);
  const std::string key = cat(version[0], '.', version[1], target, source);
  if (cache_folder().empty()) return run_compiler(source, target);

  const std::string folder = cache_folder() + "/kernels-v1";
  const std::string path = cat(folder, '/', std::hex, Random{}.fork(key).key);
  std::ifstream file(path, std::ios::binary);
  std::string seal;
  std::getline(file, seal);
  std::string code(std::istreambuf_iterator<char>(file), {});
  if (seal + '\n' == seal_of(key, code)) return code;

  code = run_compiler(source, target);
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  std::ofstream(path, std::ios::binary) << seal_of(key, code) << code;
  return code;
}

}  // namespace mini::cuda
