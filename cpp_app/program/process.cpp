#include "program/process.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <fstream>
#include <mutex>

namespace elman::program {
namespace {

std::atomic<int> received_signal = 0;

void handle(int signal, void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

bool is_ignored(int signal) {
  struct sigaction action = {};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

// Job schedulers announce the end with the last three.
void catch_stop_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU}) {
    if (signal != SIGHUP || !is_ignored(signal)) {  // under nohup, the run goes on
      handle(signal, [](int number) { received_signal = number; });
    }
  }
}

}  // namespace

bool should_stop() {
  static std::once_flag once;
  std::call_once(once, catch_stop_signals);
  return received_signal != 0;
}

int stop_signal() { return received_signal; }

void survive_closed_pipe() {
  handle(SIGPIPE, [](int /*number*/) {});
}

void survive_file_size_limit() {
  handle(SIGXFSZ, [](int /*number*/) {});
}

void limit_memory_to_what_exists() {
  struct sysinfo machine = {};
  rlimit limit = {};
  if (sysinfo(&machine) != 0 || getrlimit(RLIMIT_DATA, &limit) != 0) {
    return;
  }
  rlim_t memory = machine.totalram * machine.mem_unit;
  if (rlim_t container = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> container) {  // or the word "max"
    memory = std::min(memory, container);
  }
  // The limit counts pages that are reserved and never touched too, above all the stack of each thread.
  constexpr rlim_t kReservedPerCore = rlim_t{32} << 20;
  memory += machine.totalswap * machine.mem_unit + get_nprocs() * kReservedPerCore;
  limit.rlim_cur = std::min(limit.rlim_cur, memory);
  setrlimit(RLIMIT_DATA, &limit);
}

}  // namespace elman::program
