#include "server/rpc/peer/peer_directory.h"

#include <future>
#include <ranges>

#include "server/rpc/peer/socket_address.h"

namespace resident::server {
namespace {

constexpr int kMaxReplySize = 1 << 30;  // The reply to Describe lists every tensor.

}  // namespace

void PeerConnection::Reset() {
  decltype(stubs_) old;
  const MutexLock lock(mutex_);
  old.swap(stubs_);
}

PeerConnection::Stub PeerConnection::StubAt(size_t index) {
  const MutexLock lock(mutex_);
  Stub& stub = stubs_.at(index);
  if (stub) return stub;
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxReplySize);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPeerPingMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPeerTimeoutMilliseconds);
  arguments.SetInt(kPingTimeoutArgument, 2 * kPeerTimeoutMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // gRPC uses the minimum backoff as the timeout for connecting.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kPeerTimeoutMilliseconds);
  const std::string target = (address_.starts_with('[') ? "ipv6:" : "ipv4:") + address_;
  return stub =
             wire::Peer::NewStub(grpc::CreateCustomChannel(target, credentials_.client, arguments));
}

bool PeerDirectory::Refresh(Duration max_wait) {
  {
    const MutexLock lock(mutex_);
    if (Now() < next_refresh_) return false;
    next_refresh_ = Time::max();
  }
  std::packaged_task<bool()> resolve([this] { return ResolveAll(); });
  std::future<bool> found_new = resolve.get_future();
  if (resolver_.Start(std::move(resolve))) {
    return found_new.wait_for(max_wait) == std::future_status::ready && found_new.get();
  }
  const MutexLock lock(mutex_);
  next_refresh_ = Now();
  return false;
}

bool PeerDirectory::ResolveAll() {
  bool found_new = false;
  std::map<std::string, std::shared_ptr<PeerConnection>> connections;
  std::map<std::string, std::string> failures;
  for (const std::string& peer : peers_) {
    if (auto found = ResolveAddress(peer)) {
      addresses_[peer] =
          *found | std::views::transform(&SocketAddress::ToText) | std::ranges::to<std::vector>();
    } else {
      failures[peer] = found.error().message;
    }
    for (const std::string& address : addresses_[peer]) {
      const std::shared_ptr<PeerConnection> known = Find(address);
      found_new |= !known;
      connections[address] =
          known ? known : std::make_shared<PeerConnection>(address, credentials_);
    }
  }
  const MutexLock lock(mutex_);
  next_refresh_ = Now() + std::chrono::seconds(1);
  connections_.swap(connections);
  failures_.swap(failures);
  return found_new;
}

std::vector<std::shared_ptr<PeerConnection>> PeerDirectory::All() const {
  const MutexLock lock(mutex_);
  return connections_ | std::views::values | std::ranges::to<std::vector>();
}

// No health check revives a node that is not listed, so after a timeout it is skipped for a while.
std::shared_ptr<PeerConnection> PeerDirectory::Connect(const std::string& address) {
  constexpr std::chrono::seconds kSkippedFor{5};
  if (std::shared_ptr<PeerConnection> listed = Find(address)) return listed;
  const MutexLock lock(mutex_);
  auto& [connection, used] = temporary_[address];
  if (!connection) {
    connection = std::make_shared<PeerConnection>(address, credentials_);
    connection->state = PeerConnection::State::kUp;
  }
  if (connection->state == PeerConnection::State::kTimedOut) {
    if (Now() < used + kSkippedFor) return connection;
    connection->state = PeerConnection::State::kDown;
  }
  used = Now();
  return connection;
}

void PeerDirectory::DropUnused() {
  constexpr std::chrono::seconds kKeptFor{10};
  std::vector<std::shared_ptr<PeerConnection>> dropped;  // They are closed after the lock has gone.
  const MutexLock lock(mutex_);
  std::erase_if(temporary_, [&](const auto& entry) {
    const bool is_unused = entry.second.used + kKeptFor < Now();
    if (is_unused) dropped.push_back(entry.second.connection);
    return is_unused;
  });
}

std::shared_ptr<PeerConnection> PeerDirectory::Find(const std::string& address) const {
  const MutexLock lock(mutex_);
  const auto found = connections_.find(address);
  return found == connections_.end() ? nullptr : found->second;
}

std::map<std::string, std::string> PeerDirectory::failures() const {
  const MutexLock lock(mutex_);
  return failures_;
}

}  // namespace resident::server
