// Runs before any other initialiser. This file alone is compiled for the baseline instruction set,
// and it uses only the C library: an inline function from a header could be another file's copy.
#include <unistd.h>

#include <cstdio>
#include <cstring>

namespace {

// The first feature that the build needs and this CPU lacks.
const char* missing_feature() {
#ifdef __x86_64__
  __builtin_cpu_init();
#define MINI_NEED(feature)                                          \
  if (std::strstr(MINI_CPU_FEATURES, " " feature " ") != nullptr && \
      !__builtin_cpu_supports(feature))                             \
  return feature
  MINI_NEED("sse4.2");
  MINI_NEED("popcnt");
  MINI_NEED("avx");
  MINI_NEED("avx2");
  MINI_NEED("fma");
  MINI_NEED("bmi");
  MINI_NEED("bmi2");
  MINI_NEED("avx512f");
  MINI_NEED("avx512bw");
  MINI_NEED("avx512dq");
  MINI_NEED("avx512vl");
  MINI_NEED("avx512vbmi");
#endif
  return nullptr;
}

const char* error_file(int argc, char** argv) {
  const char* path = nullptr;
  for (int i = 1; i < argc; ++i) {
    if (std::strcmp(argv[i], "--error-json") == 0) path = argv[i + 1];
    if (std::strncmp(argv[i], "--error-json=", 13) == 0) path = argv[i] + 13;
  }
  return path;
}

// glibc gives an initialiser the arguments of main().
__attribute__((constructor(101))) void check_cpu(int argc, char** argv) {
  const char* feature = missing_feature();
  if (feature == nullptr) return;
  char message[160];
  std::snprintf(message, sizeof(message), "minitrain was built for %s, and this CPU lacks %s",
                MINI_CPU_ARCH, feature);
  const char* help =
      "build it again with -DMINI_CPU_ARCH=native on this machine, or with -DMINI_CPU_ARCH=x86-64 "
      "for any";
  std::fprintf(stderr, "error[cpu-unsupported]: %s\n  help     %s\n", message, help);
  const char* path = error_file(argc, argv);
  if (std::FILE* json = path != nullptr ? std::fopen(path, "w") : nullptr) {
    std::fprintf(json, "{\"code\": \"cpu-unsupported\", \"message\": \"%s\", \"help\": \"%s\"}\n",
                 message, help);
    std::fclose(json);
  }
  _exit(4);
}

}  // namespace
