#include <atomic>
#include <csignal>

#include "core/train/solver.h"
#include "tools/common/net_flags.h"

namespace mini {
namespace {

std::atomic<Request> pending = Request::none;

void handle(int number, const std::string& effect) {
  struct sigaction action = {};
  action.sa_flags = SA_RESTART;
  action.sa_handler = SIG_IGN;
  if (effect == "stop") action.sa_handler = [](int) { pending = Request::stop; };
  if (effect == "snapshot") {
    action.sa_handler = [](int) {
      Request none = Request::none;
      pending.compare_exchange_strong(none, Request::snapshot);
    };
  }
  sigaction(number, &action, nullptr);
}

int train(const Words& words) {
  CommandLine line(
      "mini_train", "Trains a net, fine-tunes it, or resumes a run.",
      "  mini_train --solver solver.prototxt\n"
      "  mini_train --solver solver.prototxt --weights pretrained.caffemodel --precision bf16\n"
      "  mini_train --solver solver.prototxt --snapshot net_iter_640.solverstate --mode debug\n");
  std::string solver_file;
  Words weights;
  std::string snapshot;
  std::string on_interrupt = "stop";
  std::string on_hangup = "snapshot";
  NetFlags flags;
  line.text("--solver", solver_file, "FILE", "The solver's prototxt", true);
  line.comma_list("--weights", weights, "A,B",
                  "Start from these .caffemodel files, matched by layer name");
  line.text("--snapshot", snapshot, "FILE", "Resume from this .solverstate");
  line.choice("--sigint-effect", on_interrupt, {"stop", "snapshot", "none"},
              "What Ctrl-C does; stop also saves. Default: stop");
  line.choice("--sighup-effect", on_hangup, {"stop", "snapshot", "none"}, "Default: snapshot");
  flags.add_to(line, "");
  flags.add_trace_to(line);
  if (!line.parse(words)) return 0;

  const std::unique_ptr<Trace> trace = flags.trace();
  Solver solver(flags.job(solver_file, weights, snapshot), trace.get());
  handle(SIGINT, on_interrupt);
  handle(SIGHUP, on_hangup);
  solver.solve([] { return pending.exchange(Request::none); });
  return 0;
}

}  // namespace
}  // namespace mini

int main(int argc, char** argv) { return mini::run_tool(argc, argv, mini::train); }
