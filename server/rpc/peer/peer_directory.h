#pragma once

#include <grpcpp/grpcpp.h>

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "resident/peers/v1/peers.grpc.pb.h"
#include "server/base/cancellation.h"

namespace resident::server {

namespace wire = peers::v1;

// The connections to one address. Thread-safe.
class Link {
 public:
  using Stub = std::shared_ptr<wire::Peer::Stub>;

  enum class State { kUnknown, kUp, kDown, kSilent, kSelf };

  Link(std::string address, std::shared_ptr<grpc::ChannelCredentials> credentials)
      : address_(std::move(address)), credentials_(std::move(credentials)) {}

  const std::string& address() const { return address_; }

  // Questions have a connection of their own, so that they do not queue behind data. Data has
  // several, since one core encrypts each.
  Stub ForQuestions() { return StubAt(0); }
  Stub ForData() { return StubAt(1 + (turn_++ % (stubs_.size() - 1))); }

  // The next call connects anew, where gRPC would fail it until a delay has passed.
  void Reset();

  std::atomic<State> state = State::kUnknown;

 private:
  Stub StubAt(size_t index);

  const std::string address_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;
  std::atomic<size_t> turn_ = 0;
  std::mutex mutex_;
  std::array<Stub, 9> stubs_;
};

// The addresses that the configuration's peers stand for. Thread-safe.
class PeerDirectory {
 public:
  PeerDirectory(std::vector<std::string> peers,
                std::shared_ptr<grpc::ChannelCredentials> credentials)
      : peers_(std::move(peers)), credentials_(std::move(credentials)) {}

  // Looks the names up again, unless that has just been done. One that fails keeps its addresses.
  // Returns whether it found a new address.
  bool Refresh();

  std::vector<std::shared_ptr<Link>> All() const;
  std::shared_ptr<Link> Find(const std::string& address) const;  // Or null.

  // The peers whose last look-up failed, each with the cause.
  std::map<std::string, std::string> failures() const;

 private:
  const std::vector<std::string> peers_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;

  std::mutex refresh_mutex_;
  Time refreshed_;
  std::map<std::string, std::vector<std::string>> addresses_;

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Link>> links_;
  std::map<std::string, std::string> failures_;
};

}  // namespace resident::server
