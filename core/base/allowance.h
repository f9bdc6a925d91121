// How much of the machine this process may use, under Slurm, systemd, Docker and OpenMP.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mini {

// The least that the process's control group, or one above it, still allows, in either version.
// `root` stands for / in a test.
std::optional<int64_t> memory_allowance(const std::string& root = "");
std::optional<int> cpu_quota(const std::string& root = "");  // in cores, rounded up

int64_t free_host_memory();  // within that allowance

// The cores that the process was given, even if OpenMP has since bound this thread to one.
std::vector<int> given_cores();
void use_given_cores();  // for a thread of our own, which would inherit that one

// Unless OMP_NUM_THREADS is set, holds OpenMP to a share of the cores and of the quota.
void share_cores(int on_these_cores = 1, int on_this_host = 1);

}  // namespace mini
