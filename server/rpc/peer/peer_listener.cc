#include "server/rpc/peer/peer_listener.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <deque>

#include "server/rpc/peer/data_stream.h"
#include "server/rpc/peer/peer_credentials.h"
#include "server/rpc/peer/socket_address.h"

namespace resident::server {
namespace {

// Past this many connections that have sent nothing, the oldest is closed.
constexpr size_t kMaxSilentConnections = 1024;

struct Accepted {
  Fd socket;
  int listener;
  Time deadline;
};

Fd ListenOn(const SocketAddress& address) {
  Fd listener = address.NewSocket();
  const int on = 1;
  const int off = 0;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);  // Connections inherit it.
  setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  const bool listens = bind(listener.get(), address.get(), address.size) == 0 &&
                       listen(listener.get(), SOMAXCONN) == 0;
  return listens ? std::move(listener) : Fd();
}

void Dispatch(Accepted accepted, const PeerListener::Handlers& handlers) {
  char first = 0;
  if (recv(accepted.socket.get(), &first, 1, MSG_PEEK) != 1) return;
  if (first != kDataStreamMark)
    return handlers.on_grpc(std::move(accepted.socket), accepted.listener);
  if (recv(accepted.socket.get(), &first, 1, 0) == 1)
    handlers.on_data_stream(std::move(accepted.socket));
}

}  // namespace

Status PeerListener::Start(const std::string& address, Handlers handlers) {
  // Either wildcard means both IPv4 and IPv6, or IPv4 on a machine without IPv6.
  const std::string port = PortOf(address);
  const bool is_wildcard = address == "0.0.0.0:" + port || address == "[::]:" + port;
  for (const std::string& each :
       is_wildcard ? std::vector{"[::]:" + port, "0.0.0.0:" + port} : std::vector{address}) {
    for (const SocketAddress& resolved :
         ResolveAddress(each).value_or(std::vector<SocketAddress>())) {
      if (Fd listener = ListenOn(resolved)) listeners_.push_back(std::move(listener));
    }
  }
  if (listeners_.empty()) {
    return Fail(kSystemFailed, "cannot listen for the cluster on ", Quote(address),
                ". Give one of this machine's addresses and a free port.");
  }
  wake_up_ = Fd(eventfd(0, EFD_CLOEXEC));
  if (!wake_up_) return SystemFailure("eventfd");
  thread_ = std::jthread([this, handlers = std::move(handlers)](const CancellationToken& stop) {
    Run(handlers, stop);
  });
  return {};
}

void PeerListener::Run(const Handlers& handlers, const CancellationToken& stop) const {
  const std::stop_callback on_stop(stop, [this] { eventfd_write(wake_up_.get(), 1); });
  for (std::deque<Accepted> silent; !stop.stop_requested();) {
    std::vector<pollfd> polled;
    polled.reserve(silent.size() + listeners_.size() + 1);
    for (const Accepted& accepted : silent) polled.push_back({accepted.socket.get(), POLLIN});
    for (const Fd& listener : listeners_) polled.push_back({listener.get(), POLLIN});
    polled.push_back({wake_up_.get(), POLLIN});
    poll(polled.data(), polled.size(), silent.empty() ? -1 : kPeerTimeoutMilliseconds);

    size_t index = 0;
    for (Accepted& accepted : std::exchange(silent, {})) {
      if (polled[index++].revents != 0) {
        Dispatch(std::move(accepted), handlers);
      } else if (Now() < accepted.deadline) {
        silent.push_back(std::move(accepted));
      }
    }
    for (const Fd& listener : listeners_) {
      if (polled[index++].revents == 0) continue;
      Fd socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket) {
        silent.push_back({std::move(socket), listener.get(),
                          Now() + std::chrono::milliseconds(kPeerTimeoutMilliseconds)});
      } else if (errno == EMFILE || errno == ENFILE) {
        SleepFor(std::chrono::milliseconds(100), stop);  // The connection stays in the queue.
      }
      if (silent.size() > kMaxSilentConnections) silent.pop_front();
    }
  }
}

}  // namespace resident::server
