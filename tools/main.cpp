// The main() of every tool. The Python package holds them all, and runs them without it.
#include <filesystem>

#include "tools/common/command_line.h"

int main(int argc, char** argv) {
  const mini::Words words(argv + 1, argv + argc);
  if (const int failure = mini::hand_to_python(words)) return failure;
  std::error_code absent;
  return mini::run_tool(std::filesystem::read_symlink("/proc/self/exe", absent), words);
}
