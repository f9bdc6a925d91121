// A tool that runs beside the test, which reads its log and sends it signals.
#pragma once

#include <sys/types.h>

#include <cstdio>
#include <string>

namespace mini {

class Process {
 public:
  explicit Process(const std::string& command);  // one program, with the tools on its PATH
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Reads its output up to the next line that holds `text`. False if the output ends first.
  bool await(const std::string& text);

  void signal(int number) const;
  int finish();  // its exit status, or -1 after a signal

  const std::string& output() const { return output_; }

 private:
  std::FILE* pipe_;
  pid_t pid_ = 0;
  std::string output_;
};

}  // namespace mini
