#include "runtime/server/transport/http_server.h"

#include <poll.h>
#include <sys/socket.h>

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <span>

#include "runtime/server/core/text.h"
#include "runtime/server/rest/replies.h"

namespace tfgraft::server {
namespace {

namespace http = boost::beast::http;
using boost::system::error_code;
using Request = http::request<http::string_body>;

constexpr uint32_t kMostHeaderBytes = 32 << 10;
constexpr size_t kReadBytes = 64 << 10;

/// A request that HTTP itself refuses. The connection is closed afterwards, since the rest of the request is unread.
struct HttpRefusal : std::runtime_error {
  HttpRefusal(http::status status, const std::string& message) : std::runtime_error(message), status(status) {}
  http::status status;
};

[[noreturn]] void refuse_large_body(size_t limit) {
  throw HttpRefusal(http::status::payload_too_large,
                    fmt::format("the body is past the limit of {} bytes; see --max_request_bytes", limit));
}

std::string gunzip(const std::string& packed, size_t limit) {
  constexpr int kGzipWindowBits = 16 + MAX_WBITS;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(packed.data()),
                  .avail_in = static_cast<uInt>(packed.size())};
  int status = inflateInit2(&stream, kGzipWindowBits);
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);
  std::string body;
  while (status == Z_OK && body.size() <= limit) {
    body.resize(body.size() + kReadBytes);
    stream.next_out = reinterpret_cast<Bytef*>(&body[body.size() - kReadBytes]);
    stream.avail_out = kReadBytes;
    status = inflate(&stream, Z_NO_FLUSH);
    body.resize(body.size() - stream.avail_out);
  }
  if (body.size() > limit) refuse_large_body(limit);
  if (status != Z_STREAM_END) throw HttpRefusal(http::status::bad_request, "the body is not gzip, or is cut short");
  return body;
}

/// False if the deadline passes first.
bool wait_for(std::span<pollfd> events, Deadline deadline) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    const int ready = poll(events.data(), events.size(), static_cast<int>(std::max<int64_t>(left, 0)));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

/// A socket as the stream that Beast reads and writes. Asio's own sockets have no deadline for calls that block.
class TimedSocket {
 public:
  explicit TimedSocket(int socket) : socket_(socket) {}

  int get() const { return socket_.get(); }

  template <class Buffers>
  size_t read_some(const Buffers& buffers, error_code& error) {
    const boost::asio::mutable_buffer room = *boost::asio::buffer_sequence_begin(buffers);
    const size_t count = transfer(POLLIN, error, [&] { return recv(get(), room.data(), room.size(), 0); });
    if (count == 0 && !error) error = boost::asio::error::eof;
    return count;
  }

  template <class Buffers>
  size_t write_some(const Buffers& buffers, error_code& error) {
    std::array<iovec, 16> parts{};
    msghdr message{.msg_iov = parts.data()};
    const auto end = boost::asio::buffer_sequence_end(buffers);
    for (auto next = boost::asio::buffer_sequence_begin(buffers); next != end && message.msg_iovlen < parts.size();
         ++next) {
      const boost::asio::const_buffer part = *next;
      parts[message.msg_iovlen++] = {const_cast<void*>(part.data()), part.size()};
    }
    return transfer(POLLOUT, error, [&] { return sendmsg(get(), &message, MSG_NOSIGNAL); });
  }

  // Beast asks that a stream has these, and never calls them.
  template <class Buffers>
  size_t read_some(const Buffers&);
  template <class Buffers>
  size_t write_some(const Buffers&);

  Deadline deadline;

 private:
  size_t transfer(short event, error_code& error, const auto& call) {
    std::array<pollfd, 1> events{{{.fd = get(), .events = event}}};
    while (Clock::now() < deadline) {
      const ssize_t count = call();
      const int cause = count < 0 ? errno : 0;
      error.assign(cause, boost::system::system_category());
      if (cause != EAGAIN && cause != EINTR) return std::max<ssize_t>(count, 0);
      wait_for(events, deadline);
    }
    error = boost::asio::error::timed_out;
    return 0;
  }

  Descriptor socket_;
};

class Connection {
 public:
  Connection(int socket, const RestApi& api, const HttpOptions& options, int stop_event)
      : socket_(socket), api_(api), options_(options), stop_event_(stop_event) {
    buffer_.reserve(kReadBytes);
  }

  void serve() {
    try {
      // A client that has sent nothing yet has no claim to a long wait.
      for (Clock::duration patience = options_.timeout; await_request(patience); patience = options_.longest_idle) {
        std::optional<Request> request = read_request();
        if (!request) return;
        const HttpReply reply = answer(*request);
        const bool goes_on = request->keep_alive() && !is_stopping();
        if (!write_reply(reply, goes_on, request->method() != http::verb::head) || !goes_on) return;
      }
    } catch (const HttpRefusal& refusal) {
      write_reply({static_cast<int>(refusal.status), error_reply(refusal.what())}, /*goes_on=*/false);
      linger();
    }
  }

 private:
  bool is_stopping() const {
    std::array<pollfd, 1> events{{{.fd = stop_event_, .events = POLLIN}}};
    return wait_for(events, Clock::now());
  }

  /// False if the client stays silent, or the server stops before it speaks.
  bool await_request(Clock::duration patience) {
    // A request may be on its way when the server stops.
    constexpr std::chrono::milliseconds kGrace{250};
    std::array<pollfd, 2> events{{{.fd = socket_.get(), .events = POLLIN}, {.fd = stop_event_, .events = POLLIN}}};
    if (buffer_.size() > 0) return true;
    if (!wait_for(events, Clock::now() + patience)) return false;
    return events[0].revents != 0 || wait_for(std::span(events).first(1), Clock::now() + kGrace);
  }

  /// Nothing if the client has gone.
  std::optional<Request> read_request() {
    socket_.deadline = Clock::now() + options_.timeout;
    http::request_parser<http::string_body> parser;
    parser.header_limit(kMostHeaderBytes);
    parser.body_limit(options_.most_body_bytes);
    error_code error;
    http::read_header(socket_, buffer_, parser, error);
    if (!error && boost::beast::iequals(parser.get()[http::field::expect], "100-continue")) {
      constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
      socket_.write_some(boost::asio::const_buffer(kContinue.data(), kContinue.size()), error);
    }
    if (!error) http::read(socket_, buffer_, parser, error);
    if (!error) return parser.release();

    if (error == http::error::body_limit) refuse_large_body(options_.most_body_bytes);
    if (error == http::error::header_limit || error == http::error::buffer_overflow)
      throw HttpRefusal(http::status::request_header_fields_too_large, "the header is past the limit of 32 KiB");
    if (error == boost::asio::error::timed_out)
      throw HttpRefusal(http::status::request_timeout, "the request did not arrive within --rest_api_timeout_in_ms");
    if (error == http::error::end_of_stream || error.category() == boost::system::system_category())
      return std::nullopt;
    throw HttpRefusal(http::status::bad_request, "the request is not HTTP/1.1: " + error.message());
  }

  HttpReply answer(Request& request) const {
    if (request.method() == http::verb::options) {
      const auto origin = request[http::field::origin];
      if (origin.starts_with("http://") || origin.starts_with("https://"))
        return {info_of(Code::Ok).http_status, "{}\n"};
      return {info_of(Code::InvalidArgument).http_status, error_reply("OPTIONS needs an Origin")};
    }
    const auto encoding = request[http::field::content_encoding];
    if (boost::beast::iequals(encoding, "gzip")) {
      request.body() = gunzip(request.body(), options_.most_body_bytes);
    } else if (!encoding.empty() && !boost::beast::iequals(encoding, "identity")) {
      throw HttpRefusal(http::status::unsupported_media_type, "the only Content-Encoding that is read is gzip");
    }
    return api_.answer({std::string(request.method_string()), std::string(request.target()), std::move(request.body()),
                        socket_.deadline});
  }

  bool write_reply(HttpReply reply, bool goes_on, bool has_body = true) {
    http::response<http::string_body> response;
    response.result(reply.status);
    response.set(http::field::content_type, reply.content_type);
    // Spelt out either way, since a client of HTTP/1.0 assumes the opposite of one of 1.1.
    response.set(http::field::connection, goes_on ? "keep-alive" : "close");
    if (options_.allows_other_origins) {
      response.set(http::field::access_control_allow_origin, "*");
      response.set(http::field::access_control_allow_methods, "POST, GET");
      response.set(http::field::access_control_allow_headers, "Content-Type");
    }
    response.content_length(reply.body.size());
    if (has_body) response.body() = std::move(reply.body);
    socket_.deadline = Clock::now() + options_.timeout;
    error_code error;
    http::write(socket_, response, error);
    return !error;
  }

  /// To close a socket with unread bytes resets it, and the client could lose the refusal.
  void linger() {
    shutdown(socket_.get(), SHUT_WR);
    socket_.deadline = Clock::now() + std::chrono::seconds(2);
    buffer_.clear();
    for (error_code error; !error;) socket_.read_some(buffer_.prepare(kReadBytes), error);
  }

  TimedSocket socket_;
  const RestApi& api_;
  const HttpOptions& options_;
  int stop_event_;
  boost::beast::flat_buffer buffer_{kReadBytes};
};

}  // namespace

HttpServer::HttpServer(const RestApi& api, Listener& listener, HttpOptions options)
    : api_(api), listener_(listener), options_(options) {
  const std::string body = error_reply("the server has too many connections; see --max_connections");
  listener.start(
      [this](int socket) { start_connection(socket); },
      fmt::format("HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nConnection: close\r\n"
                  "Content-Length: {}\r\n\r\n{}",
                  body.size(), body));
}

HttpServer::~HttpServer() {
  listener_.stop();
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [this] { return connections_ == 0; });
}

void HttpServer::start_connection(int socket) {
  const auto serve = [this, socket] {
    try {
      Connection(socket, api_, options_, listener_.stop_event()).serve();
    } catch (const std::exception& error) {
      log("a connection was dropped: {}", message_of(error));
    }
    end_connection();
  };
  const std::scoped_lock lock(mutex_);
  try {
    std::thread(serve).detach();
    ++connections_;
  } catch (const std::system_error& error) {
    const Descriptor dropped(socket);
    log("a connection was dropped, for lack of a thread: {}", error.what());
  }
}

void HttpServer::end_connection() {
  const std::scoped_lock lock(mutex_);
  --connections_;
  ended_.notify_all();
}

}  // namespace tfgraft::server
