#include "runtime/server/transport/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <memory>

#include "tfgraft/support/error.h"

namespace tfgraft::server {
namespace {

std::string address_of(const ListenOptions& options) {
  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  return fmt::format("{}:{}", is_ipv6 ? '[' + options.host + ']' : options.host, options.port);
}

[[noreturn]] void cannot_listen(const ListenOptions& options, const char* reason) {
  throw BadInput("cannot listen on {}: {}", address_of(options), reason);
}

void turn_on(int socket, int level, int option) {
  const int on = 1;
  setsockopt(socket, level, option, &on, sizeof on);
}

int bound_socket(const ListenOptions& options) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(options.host.c_str(), std::to_string(options.port).c_str(), &hints, &found))
    cannot_listen(options, gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
  const int opened = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (opened < 0) cannot_listen(options, std::strerror(errno));
  turn_on(opened, SOL_SOCKET, SO_REUSEADDR);
  if (bind(opened, address->ai_addr, address->ai_addrlen) == 0) return opened;
  const int error = errno;
  close(opened);
  cannot_listen(options, std::strerror(error));
}

/// 0 if the descriptor is closed. It goes by name, since another thread may be closing it.
ino_t inode_of(int descriptor) {
  struct stat status{};
  return stat(fmt::format("/proc/self/fd/{}", descriptor).c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

Descriptor::~Descriptor() { close(number_); }

Listener::Listener(ListenOptions options)
    : options_(std::move(options)), socket_(bound_socket(options_)), stop_event_(eventfd(0, EFD_CLOEXEC)) {}

std::string Listener::address() const { return address_of(options_); }

void Listener::start(Take take, std::string refusal) {
  take_ = std::move(take);
  refusal_ = std::move(refusal);
  if (listen(socket(), SOMAXCONN) != 0) cannot_listen(options_, std::strerror(errno));
  thread_ = std::thread([this] {
    std::array<pollfd, 2> events{{{.fd = socket(), .events = POLLIN}, {.fd = stop_event(), .events = POLLIN}}};
    while (events[1].revents == 0) {
      poll(events.data(), events.size(), -1);
      accept_waiting();
    }
    shutdown(socket(), SHUT_RDWR);
  });
}

void Listener::stop() {
  eventfd_write(stop_event(), 1);
  if (thread_.joinable()) thread_.join();
}

void Listener::accept_waiting() {
  // Bounded, so that a flood of connections cannot keep the thread from stopping.
  for (int i = 0; i < SOMAXCONN; ++i) {
    const int accepted = accept4(socket(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted < 0) {
      // Out of descriptors, the port stays readable, and the thread would spin.
      if (errno == EMFILE || errno == ENFILE) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      return;
    }
    if (!has_room()) {
      const Descriptor refused(accepted);
      send(accepted, refusal_.data(), refusal_.size(), MSG_NOSIGNAL);
      continue;
    }
    turn_on(accepted, IPPROTO_TCP, TCP_NODELAY);
    handed_over_[accepted] = inode_of(accepted);
    take_(accepted);
  }
}

/// gRPC does not say when it closes a connection, so the descriptors are asked whether they are still the same sockets.
bool Listener::has_room() {
  if (handed_over_.size() >= options_.most_connections)
    std::erase_if(handed_over_, [](const auto& each) { return inode_of(each.first) != each.second; });
  return handed_over_.size() < options_.most_connections;
}

}  // namespace tfgraft::server
