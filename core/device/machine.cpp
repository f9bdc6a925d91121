#include "core/device/machine.h"

#include "core/base/text.h"

namespace mini {

std::string Version::str() const { return cat(major, '.', minor); }

std::string describe(const std::vector<Versions::Library>& libraries) {
  std::vector<std::string> parts;
  for (const Versions::Library& library : libraries)
    parts.push_back(library.name + ' ' + library.loaded.str());
  return join(parts);
}

std::string describe(const Versions& versions) {
  return cat(versions.driver.major == 0 ? "no driver" : "driver for CUDA " + versions.driver.str(),
             ", ", describe(versions.libraries));
}

std::string advice_for_card(int status) {
  switch (status) {
    case 46:
      return "another process holds this GPU in exclusive mode: wait, or choose another with --gpu";
    case 214: return "the GPU's memory is failing: use another card, and see nvidia-smi -q -d ECC";
    case 220:
      return "a link between the GPUs is failing: see nvidia-smi nvlink -e, and use another host";
    case 702:
      return "this GPU drives a display, which limits a kernel's time: use another, or a smaller "
             "batch_size";
    case 805:
    case 806:
    case 807:
    case 808:
    case 809:
    case 810: return "the MPS server that shares this GPU refused or ended the job: see its log";
    default: return "";
  }
}

std::vector<Report> judge(const Versions& versions) {
  if (versions.driver.major == 0) {
    throw Error(
        {.code = Code::no_device,
         .message = "this machine has no NVIDIA driver",
         .help = "install one, give a container the GPU with --gpus all, or pass --device cpu"});
  }
  const Version cuda = versions.libraries.at(0).built;
  if (versions.driver.major < cuda.major) {
    throw Error({.code = Code::version_mismatch,
                 .message = cat("the driver runs CUDA up to ", versions.driver.str(),
                                ", and minitrain was built with CUDA ", cuda.str()),
                 .help = cat("update the driver, or build with CUDA ", versions.driver.major)});
  }
  std::vector<Report> warnings;
  for (const auto& [name, built, loaded] : versions.libraries) {
    const std::string fact =
        cat(name, ' ', loaded.str(), " is loaded, and minitrain was built with ", built.str());
    if (loaded.major != built.major) {
      throw Error({.code = Code::version_mismatch,
                   .message = fact,
                   .help = cat("put the folder of ", name, ' ', built.major,
                               " first in LD_LIBRARY_PATH, or build again")});
    }
    if (loaded.minor < built.minor) warnings.push_back({Code::older_library, fact});
  }
  return warnings;
}

std::string foreign_place(const PointerReading& pointer, int gpu) {
  if (pointer.pageable) return "host memory";
  return pointer.gpu.value_or(gpu) == gpu ? "" : cat("the memory of GPU ", *pointer.gpu);
}

Report arch_mismatch(const std::string& plugin, const std::string& architectures,
                     const std::string& card, int capability) {
  std::vector<std::string> built;
  for (const std::string& number : split(architectures, ','))
    built.push_back(cat("sm_", std::stoi(number) / 10));
  return {.code = Code::arch_mismatch,
          .message = cat(plugin.empty() ? "minitrain" : "the plugin", " was built for ",
                         join(built), ", and the ", card, " is sm_", capability),
          .help = cat("build it again with -DCMAKE_CUDA_ARCHITECTURES=", capability,
                      capability < 75   ? ", and with CUDA 12: 13 starts at sm_75"
                      : capability > 90 ? ", and with CUDA 12.8 or later"
                                        : ""),
          .where = {plugin}};
}

}  // namespace mini
