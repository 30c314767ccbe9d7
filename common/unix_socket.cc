#include "common/unix_socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

namespace resident {
namespace {

// A control message buffer with space for one descriptor.
struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

Result<sockaddr_un> Address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return Fail(kInvalidArgument, "the socket path ", Quote(path), " is too long");
  }
  std::ranges::copy(path, address.sun_path);
  return address;
}

// connect() blocks while the listener's queue is full, and poll() cannot wait for that.
void LimitBlocking(int socket, Deadline deadline) {
  if (deadline == kNoDeadline) return;
  const auto left = deadline - std::chrono::steady_clock::now();
  const long micros = std::max(1L, std::chrono::ceil<std::chrono::microseconds>(left).count());
  const timeval limit{.tv_sec = micros / 1'000'000, .tv_usec = micros % 1'000'000};
  setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

}  // namespace

Result<Fd> NewSocket(int type) {
  Fd fd(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (!fd) return SystemFailure("socket");
  return fd;
}

Status Connect(int socket, const std::string& path, Deadline deadline) {
  ASSIGN_OR_RETURN(const sockaddr_un address, Address(path));
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  LimitBlocking(socket, deadline);
  if (TEMP_FAILURE_RETRY(connect(socket, generic, sizeof address)) != 0) {
    return Fail(errno == EACCES ? kNotPermitted : kServerUnavailable, ErrnoText());
  }
  return {};
}

Status Listen(int socket, const std::string& path) {
  ASSIGN_OR_RETURN(const sockaddr_un address, Address(path));
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  if (bind(socket, generic, sizeof address) != 0 || listen(socket, SOMAXCONN) != 0) {
    return Fail(kSystemFailed, "cannot listen on ", Quote(path), ": ", ErrnoText());
  }
  return {};
}

bool NobodyListens(const std::string& path) {
  const Fd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  return !Connect(probe.get(), path, kNoDeadline) && (errno == ENOENT || errno == ECONNREFUSED);
}

Status SendPacket(int socket, std::string_view bytes, int passed) {
  iovec data{.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (passed >= 0) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = control.bytes.size();
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof passed);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &passed, sizeof passed);
  }
  if (TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) < 0) {
    return Fail(kServerUnavailable, "the handle socket broke: ", ErrnoText());
  }
  return {};
}

Result<Packet> ReceivePacket(int socket) {
  Packet packet;
  const auto buffer = std::make_unique_for_overwrite<char[]>(kMaxPacketSize);
  iovec data{.iov_base = buffer.get(), .iov_len = kMaxPacketSize};
  ControlBuffer control;
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = CMSG_LEN(sizeof(int))};  // The kernel drops extra descriptors.
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
  if (size < 0) return Fail(kServerUnavailable, "the handle socket broke: ", ErrnoText());

  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header && header->cmsg_type == SCM_RIGHTS) {
    int passed = -1;
    std::memcpy(&passed, CMSG_DATA(header), sizeof passed);
    packet.passed = Fd(passed);
  }
  if (size == 0) return Fail(kServerUnavailable, "the server closed the connection");
  packet.dropped = (message.msg_flags & MSG_CTRUNC) != 0;
  if (!(message.msg_flags & MSG_TRUNC)) packet.bytes.assign(buffer.get(), size);
  return packet;
}

}  // namespace resident
