// What minitrain needs of MPI. It lives in a module of its own, which only a job of several ranks
// loads, so that the tools start where MPI is not installed.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace mini {

// Every rank makes the same calls in the same order. A failure is a std::runtime_error.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual void sum(std::span<float> values) = 0;
  virtual void sum(std::span<double> values) = 0;
  virtual std::vector<std::string> gather(const std::string& own) = 0;  // everyone's, by rank
  virtual void finish() = 0;                                            // waits for the others

  int rank = 0;
  int size = 1;
};

}  // namespace mini

extern "C" mini::Transport* mini_open_transport();
