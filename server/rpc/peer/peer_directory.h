#pragma once

#include <grpcpp/grpcpp.h>

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "resident/peers/v1/peers.grpc.pb.h"
#include "server/base/thread_group.h"
#include "server/rpc/peer/peer_credentials.h"

namespace resident::server {

namespace wire = peers::v1;

// The gRPC channels to one peer address, and the peer's last known state. Thread-safe.
class PeerConnection {
 public:
  using Stub = std::shared_ptr<wire::Peer::Stub>;

  enum class State { kUnknown, kUp, kDown, kTimedOut, kSelf };

  PeerConnection(std::string address, PeerCredentials credentials)
      : address_(std::move(address)), credentials_(std::move(credentials)) {}

  const std::string& address() const { return address_; }

  // Control calls have their own channel, so that they do not queue behind data.
  Stub ControlStub() { return StubAt(0); }

  // For a node without data streams. One core encrypts all of a channel's bytes, so there are
  // several.
  Stub DataStub() { return StubAt(1 + (next_data_stub_++ % kDataChannels)); }

  const std::shared_ptr<StreamTls>& stream_tls() const { return credentials_.streams; }

  // Makes the next call reconnect at once. gRPC would fail it until a backoff delay has passed.
  void Reset();

  std::atomic<State> state = State::kUnknown;

 private:
  static constexpr size_t kDataChannels = 8;

  Stub StubAt(size_t index);

  const std::string address_;
  const PeerCredentials credentials_;
  std::atomic<size_t> next_data_stub_ = 0;
  Mutex mutex_;
  std::array<Stub, 1 + kDataChannels> stubs_ GUARDED_BY(mutex_);
};

// Resolves the configured peers to addresses, and keeps a connection for each. Thread-safe.
class PeerDirectory {
 public:
  PeerDirectory(std::vector<std::string> peers, PeerCredentials credentials)
      : peers_(std::move(peers)), credentials_(std::move(credentials)) {}

  // Resolves the host names again in the background, waits up to `max_wait` for that, and returns
  // whether it has found a new address. Returns false at once if a refresh is in progress or has
  // just ended. A name that fails to resolve keeps its addresses.
  bool Refresh(Duration max_wait = std::chrono::milliseconds(250));

  // The connections to the listed peers.
  std::vector<std::shared_ptr<PeerConnection>> All() const;

  // Returns the connection to any address. Unless that is a listed peer's, DropUnused ends it.
  std::shared_ptr<PeerConnection> Connect(const std::string& address);
  void DropUnused();

  // Returns null if no listed peer has that address.
  std::shared_ptr<PeerConnection> Find(const std::string& address) const;

  // Returns the peers whose last DNS lookup failed, each with the cause.
  std::map<std::string, std::string> failures() const;

 private:
  struct Temporary {
    std::shared_ptr<PeerConnection> connection;
    Time used;
  };

  bool ResolveAll();

  const std::vector<std::string> peers_;
  const PeerCredentials credentials_;
  std::map<std::string, std::vector<std::string>> addresses_;  // Only ResolveAll uses it.

  mutable Mutex mutex_;
  Time next_refresh_ GUARDED_BY(mutex_);  // It is Time::max() while ResolveAll runs.
  std::map<std::string, std::shared_ptr<PeerConnection>> connections_ GUARDED_BY(mutex_);
  std::map<std::string, Temporary> temporary_ GUARDED_BY(mutex_);
  std::map<std::string, std::string> failures_ GUARDED_BY(mutex_);
  ThreadGroup resolver_;
};

}  // namespace resident::server
