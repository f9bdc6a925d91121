#include "tests/support/process.h"

#include <sys/wait.h>

#include <array>
#include <csignal>
#include <utility>

#include "tests/support/support.h"

namespace mini {

Process::Process(const std::string& command)
    : pipe_(popen(
          cat("PATH='", installed("bin"), "':$PATH; echo $$; exec ", command, " 2>&1").c_str(),
          "r")) {
  MINI_CHECK(pipe_ != nullptr && await("\n"));
  pid_ = std::stoi(std::exchange(output_, ""));
}

Process::~Process() {
  if (pipe_ == nullptr) return;
  signal(SIGKILL);
  finish();
}

bool Process::await(const std::string& text) {
  for (std::array<char, 4096> line{}; std::fgets(line.data(), line.size(), pipe_) != nullptr;) {
    output_ += line.data();
    if (std::string_view(line.data()).find(text) != std::string_view::npos) return true;
  }
  return false;
}

void Process::signal(int number) const { kill(pid_, number); }

int Process::finish() {
  while (await("")) {
  }
  const int status = pclose(std::exchange(pipe_, nullptr));
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

}  // namespace mini
