#include "tests/support/process.h"

#include <sys/wait.h>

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
  size_t line = output_.size();
  for (int c = 0; (c = std::fgetc(pipe_)) != EOF;) {  // by the byte: Open MPI 5 prints NULs
    output_ += static_cast<char>(c);
    if (c != '\n') continue;
    if (output_.find(text, line) != std::string::npos) return true;
    line = output_.size();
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
