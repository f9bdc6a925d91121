// Whether a build fits a machine. These judge readings, so they can be tested with any.
#pragma once

#include <set>

#include "core/base/error.h"

namespace mini {

struct Version {
  int major = 0;
  int minor = 0;

  std::string str() const;
};

struct Versions {
  struct Library {
    std::string name;
    Version built;
    Version loaded;
  };

  Version driver;                  // the newest CUDA that it runs; 0 if there is no driver
  std::vector<Library> libraries;  // CUDA's runtime first
};

std::string describe(const Versions& versions);
std::string describe(const std::vector<Versions::Library>& libraries);

// The fix for one of CUDA's error numbers that tells of the card and not of a kernel, else "".
std::string advice_for_card(int status);

// Throws no-device or version-mismatch; returns warnings.
std::vector<Report> judge(const Versions& versions);

struct PointerReading {
  bool pageable = false;   // ordinary host memory
  std::optional<int> gpu;  // the one whose memory it is
};

// Where a pointer leads if a kernel on this GPU cannot follow it, else "".
std::string foreign_place(const PointerReading& pointer, int gpu);

// `plugin` is empty for minitrain itself. Architectures are as nvcc lists them: "800,900".
Report arch_mismatch(const std::string& plugin, const std::string& architectures,
                     const std::string& card, int capability);

}  // namespace mini
