/* Preloaded into a tf.distribute.Server, which otherwise listens on every interface whatever address it is given. */

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <arpa/inet.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, __CONST_SOCKADDR_ARG given, socklen_t length) {
  union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
  } local;
  const struct sockaddr* address = given.__sockaddr__;
  if (address->sa_family == AF_INET) {
    local.v4 = *given.__sockaddr_in__;
    inet_pton(AF_INET, "127.0.0.1", &local.v4.sin_addr);
    address = &local.any;
  } else if (address->sa_family == AF_INET6) {
    local.v6 = *given.__sockaddr_in6__;
    inet_pton(AF_INET6, "::ffff:127.0.0.1", &local.v6.sin6_addr);
    address = &local.any;
  }
  return (int)syscall(SYS_bind, socket, address, length);
}
