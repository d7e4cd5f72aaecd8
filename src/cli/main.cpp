#include <absl/strings/numbers.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "cli/arguments.h"
#include "cli/page.h"
#include "cli/summary.h"
#include "tfgraft/editing/server.h"
#include "tfgraft/support/error.h"
#include "tfgraft/support/files.h"
#include "tfgraft/support/installation.h"
#include "tfgraft/support/json.h"

namespace tfgraft::cli {
namespace {

constexpr int kCheckFailed = 1;
constexpr int kBadInput = 2;

/// Writes to stderr. On a terminal, progress is one line that keeps being replaced.
void say(std::string_view label, std::string message, bool transient = false) {
  static const bool kTerminal = isatty(STDERR_FILENO) != 0;
  constexpr size_t kWidth = 78;
  if (transient && !kTerminal) return;
  std::ranges::replace_if(message, [](unsigned char c) { return c < ' '; }, '?');
  if (transient) message.resize(std::min(message.size(), kWidth));
  fmt::print(stderr, "{}{}{}{}", kTerminal ? "\r\033[K" : "", label, message, transient ? "" : "\n");
}

std::chrono::duration<double> progress_interval() {
  constexpr double kUsualSeconds = 10;
  const char* given = std::getenv("TFGRAFT_PROGRESS_SECONDS");
  double seconds = 0;
  return std::chrono::duration<double>(given && absl::SimpleAtod(given, &seconds) ? seconds : kUsualSeconds);
}

/// A log gets a line now and then, and none from a short command.
void show_progress(const std::string& message) {
  using Clock = std::chrono::steady_clock;
  static std::atomic<Clock::time_point> last_line = Clock::now();
  if (isatty(STDERR_FILENO) != 0) return say("", message, true);
  if (Clock::now() - last_line.load() < progress_interval()) return;
  last_line = Clock::now();
  say("tfgraft: progress: ", message);
}

/// Ends our children and removes our unfinished files before an interrupt ends us.
void clean_up_on_interrupt() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction current{};
    // A signal that is ignored, as SIGHUP is under nohup, stays ignored.
    if (sigaction(each, nullptr, &current) == 0 && current.sa_handler != SIG_IGN) sigaddset(&signals, each);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals] {
    int received = 0;
    sigwait(&signals, &received);
    Process::kill_all_now();
    ScratchFolder::remove_all_now();
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    std::raise(received);
  }).detach();
}

/// Nothing if the flag was not given.
std::unique_ptr<StagedOutput> stage_side_file(std::string_view flag, const fs::path& path) {
  if (path.empty()) return nullptr;
  if (fs::is_directory(path)) throw BadInput("{} {} is a folder", flag, path.string());
  return std::make_unique<StagedOutput>(path, true);
}

void set_up_signals() {
  clean_up_on_interrupt();
  // A limit on file size is then an error like a full disk, which we clean up after.
  std::signal(SIGXFSZ, SIG_IGN);
}

/// Only Python's `tfgraft.edit` asks for this, so it is not among the commands.
int run_edit_server() {
  set_up_signals();
  // If Python ends first, the next read finds no request, and we clean up as usual.
  std::signal(SIGPIPE, SIG_IGN);
  serve_edits(stdin, stdout);
  return 0;
}

/// The server is an executable of its own, which takes this process's place. `words` starts with "serve".
[[noreturn]] void become_server(char** words) {
  std::string server = own_package() / "bin/tfgraft-serve";
  words[0] = server.data();
  execv(server.c_str(), words);
  throw Failure("cannot start {}: {}", server, std::strerror(errno));
}

int run(const Invocation& invocation) {
  set_up_signals();
  require_no_overlap(invocation.paths);
  const auto report_file = stage_side_file("--report", invocation.report_file);
  const auto page_file = stage_side_file("--html", invocation.page_file);
  Report graph = Report::array();
  const Report report = invocation.run({.warn = [](const std::string& message) { say("tfgraft: warning: ", message); },
                                        .progress = show_progress,
                                        .show =
                                            [&](const Model& model) {
                                              if (page_file) graph = describe_graph(model);
                                            }});
  say("", "", true);
  if (report_file) write_file(report_file->path(), to_json_text(report, 1) + '\n');
  if (page_file) write_file(page_file->path(), make_page(std::move(graph), report));
  if (report_file) report_file->publish();
  if (page_file) page_file->publish();
  fmt::print("{}", invocation.json ? to_json_text(report, 1) + '\n' : summarize(report));
  if (std::fflush(stdout) != 0) throw Failure("cannot write to the standard output: {}", std::strerror(errno));
  const bool differs = report["command"] == "verify" && report["check"]["status"] != "passed";
  const bool blames = report.contains("bisect") && !report["bisect"]["culprit"].is_null();
  if (!differs && !blames) return 0;
  if (invocation.json) fmt::print(stderr, "{}", summarize(report));
  return kCheckFailed;
}

int fail(int status, const std::string& message) {
  say("tfgraft: error: ", message);
  return status;
}

}  // namespace
}  // namespace tfgraft::cli

int main(int argc, char** argv) {
  using namespace tfgraft::cli;
  try {
    if (argc == 2 && std::string_view(argv[1]) == "--serve-edits") return run_edit_server();
    if (argc > 1 && std::string_view(argv[1]) == "serve") become_server(argv + 1);
    const auto parsed = parse_arguments(argc, argv);
    return std::holds_alternative<int>(parsed) ? std::get<int>(parsed) : run(std::get<Invocation>(parsed));
  } catch (const tfgraft::BadInput& error) {
    return fail(kBadInput, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return fail(kBadInput, error.path1().string() + ": " + error.code().message());
  } catch (const tfgraft::Failure& error) {
    return fail(kCheckFailed, error.what());
  } catch (const std::bad_alloc&) {
    return fail(kCheckFailed, "out of memory");
  } catch (const std::exception& error) {
    return fail(kCheckFailed, std::string("internal error, please report it: ") + error.what());
  }
}
