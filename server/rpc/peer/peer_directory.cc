#include "server/rpc/peer/peer_directory.h"

#include <netdb.h>

#include <ranges>

#include "absl/strings/strip.h"
#include "common/owned.h"
#include "server/rpc/peer/peer_credentials.h"

namespace resident::server {
namespace {

constexpr int kMaxReplySize = 1 << 30;  // A description lists every tensor.

Result<std::vector<std::string>> LookUp(const std::string& peer) {
  const size_t colon = peer.rfind(':');
  const std::string host(
      absl::StripSuffix(absl::StripPrefix(std::string_view(peer).substr(0, colon), "["), "]"));
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int failed = getaddrinfo(host.c_str(), nullptr, &wanted, &first)) {
    return Fail(kSourceUnavailable, "cannot look up its name: ", gai_strerror(failed));
  }
  const Owned<addrinfo*> found(first, freeaddrinfo);
  std::vector<std::string> addresses;
  for (const addrinfo* entry = first; entry; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> number{};
    getnameinfo(entry->ai_addr, entry->ai_addrlen, number.data(), number.size(), nullptr, 0,
                NI_NUMERICHOST);
    const std::string text = number.data();
    addresses.push_back((entry->ai_family == AF_INET6 ? Cat("[", text, "]") : text) +
                        peer.substr(colon));
  }
  return addresses;
}

}  // namespace

void Link::Reset() {
  decltype(stubs_) old;
  const std::scoped_lock lock(mutex_);
  old.swap(stubs_);
}

Link::Stub Link::StubAt(size_t index) {
  const std::scoped_lock lock(mutex_);
  Stub& stub = stubs_.at(index);
  if (stub) return stub;
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxReplySize);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPeerPingMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPeerSilenceMilliseconds);
  arguments.SetInt(kPingTimeoutArgument, 2 * kPeerSilenceMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kPeerSilenceMilliseconds);  // To connect in.
  const std::string target = (address_.starts_with('[') ? "ipv6:" : "ipv4:") + address_;
  return stub = wire::Peer::NewStub(grpc::CreateCustomChannel(target, credentials_, arguments));
}

bool PeerDirectory::Refresh() {
  const std::scoped_lock refreshing(refresh_mutex_);
  if (std::chrono::steady_clock::now() < refreshed_ + std::chrono::seconds(1)) return false;
  bool found_new = false;
  std::map<std::string, std::shared_ptr<Link>> links;
  std::map<std::string, std::string> failures;
  for (const std::string& peer : peers_) {
    if (auto found = LookUp(peer)) {
      addresses_[peer] = *std::move(found);
    } else {
      failures[peer] = found.error().message;
    }
    for (const std::string& address : addresses_[peer]) {
      const std::shared_ptr<Link> known = Find(address);
      found_new |= !known;
      links[address] = known ? known : std::make_shared<Link>(address, credentials_);
    }
  }
  refreshed_ = std::chrono::steady_clock::now();
  const std::scoped_lock lock(mutex_);
  links_.swap(links);
  failures_.swap(failures);
  return found_new;
}

std::vector<std::shared_ptr<Link>> PeerDirectory::All() const {
  const std::scoped_lock lock(mutex_);
  return links_ | std::views::values | std::ranges::to<std::vector>();
}

std::shared_ptr<Link> PeerDirectory::Find(const std::string& address) const {
  const std::scoped_lock lock(mutex_);
  const auto found = links_.find(address);
  return found == links_.end() ? nullptr : found->second;
}

std::map<std::string, std::string> PeerDirectory::failures() const {
  const std::scoped_lock lock(mutex_);
  return failures_;
}

}  // namespace resident::server
