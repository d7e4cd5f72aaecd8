#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>
#include <thread>

namespace tfgraft::server {

/// Closes a file descriptor when it goes.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

struct ListenOptions {
  std::string host;
  int port = 0;
  size_t most_connections = 0;
};

/// Accepts the connections of one TCP port, on a thread of its own.
class Listener {
 public:
  /// Is given a socket that does not block, and must see that it is closed.
  using Take = std::function<void(int socket)>;

  /// Binds the port, which refuses connections until `start`. Throws BadInput.
  explicit Listener(ListenOptions options);
  ~Listener() { stop(); }

  /// A connection past the limit is sent `refusal`, and closed.
  void start(Take take, std::string refusal);
  /// Hands over the connections that have been made already, and closes the port.
  void stop();

  int socket() const { return socket_.get(); }
  /// Becomes readable when `stop` is called.
  int stop_event() const { return stop_event_.get(); }
  /// "127.0.0.1:8500"
  std::string address() const;

 private:
  void accept_waiting();
  bool has_room();

  ListenOptions options_;
  Descriptor socket_;
  Descriptor stop_event_;
  Take take_;
  std::string refusal_;
  /// The inode of each socket that was handed over, by descriptor. Some have since been closed.
  std::map<int, ino_t> handed_over_;
  std::thread thread_;
};

}  // namespace tfgraft::server
