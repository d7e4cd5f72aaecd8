// `tfgraft serve`. It is an executable of its own, which exports no symbol and links protobuf statically, since that is
// how a second protobuf can share a process with TensorFlow's.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "runtime/server/command/server.h"
#include "runtime/server/core/text.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"
#include "tfgraft/support/process.h"

namespace tfgraft::server {
namespace {

constexpr int kCannotServe = 1;
constexpr int kBadUsage = 2;

/// Runs no destructor, since another thread may be in the middle of a load.
[[noreturn]] void end_process(int status) {
  Process::kill_all_now();
  ScratchFolder::remove_all_now();
  std::fflush(stdout);
  _exit(status);
}

[[noreturn]] void fail(int status, const char* message) {
  fmt::print(stderr, "tfgraft: error: {}\n", printable(message));
  end_process(status);
}

/// Each connection takes a descriptor, and the usual soft limit is below --max_connections.
void allow_many_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// Must come before any other thread starts, so that all of them leave these signals to this one.
void drain_on_signal(std::optional<Server>& server, std::mutex& starting) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals, &server, &starting] {
    int received = 0;
    sigwait(&signals, &received);
    log("finishing the requests in flight");
    // A second signal ends the process at once.
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    const std::scoped_lock lock(starting);
    if (server) server->drain();
    end_process(0);
  }).detach();
}

[[noreturn]] void serve(std::span<const std::string_view> words) {
  std::optional<Server> server;
  std::mutex starting;
  try {
    const std::optional<Flags> flags = parse_flags(words);
    if (!flags) end_process(0);
    std::signal(SIGPIPE, SIG_IGN);
    allow_many_descriptors();
    drain_on_signal(server, starting);
    {
      const std::scoped_lock lock(starting);
      server.emplace(*flags);
    }
    server->run();
  } catch (const BadInput& error) {
    fail(kBadUsage, error.what());
  } catch (const std::exception& error) {
    fail(kCannotServe, error.what());
  }
}

}  // namespace
}  // namespace tfgraft::server

int main(int argc, char** argv) { tfgraft::server::serve(std::vector<std::string_view>(argv + 1, argv + argc)); }
