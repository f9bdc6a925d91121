#include "tools/common/signals.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <optional>
#include <thread>

namespace mini {
namespace {

std::array<std::atomic<std::optional<Request>>, NSIG> meanings;
std::atomic<Request> pending = Request::none;

// By default that ends the process, and under nohup it may not.
void deliver_as_usual(int number) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, number);
  pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
  std::raise(number);
  pthread_sigmask(SIG_BLOCK, &one, nullptr);
}

void receive(int number) {
  const std::optional<Request> asked = meanings[number];
  if (!asked) return deliver_as_usual(number);
  Request seen = pending;
  while (seen < *asked && !pending.compare_exchange_weak(seen, *asked)) {
  }
}

}  // namespace

void listen_for_signals() {
  let_signal_mean(SIGUSR1, Request::snapshot);
  let_signal_mean(SIGUSR2, Request::stop);
  sigset_t all;
  sigemptyset(&all);
  for (const int number : {SIGINT, SIGHUP, SIGTERM, SIGXCPU, SIGUSR1, SIGUSR2})
    sigaddset(&all, number);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  std::thread([all] {
    for (int number = 0; sigwait(&all, &number) == 0;) receive(number);
  }).detach();
  when_log_closes([] { receive(SIGUSR2); });
}

void when_log_closes(std::function<void()> act) {
  struct stat status = {};
  if (fstat(STDERR_FILENO, &status) != 0 || !S_ISFIFO(status.st_mode)) return;
  std::thread([act = std::move(act)] {
    pollfd log{.fd = STDERR_FILENO};
    while (poll(&log, 1, -1) < 0) {
    }
    if ((log.revents & POLLERR) != 0) act();
  }).detach();
}

void let_signal_mean(int number, Request request) {
  meanings[number] = request;
  std::signal(number, receive);  // a profiler's threads are older than our mask
}

Request take_request() { return pending.exchange(Request::none); }

}  // namespace mini
