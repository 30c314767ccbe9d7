#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "client/session.h"
#include "common/id.h"

namespace resident::client {

// The client's side of a lease, created before the lease is requested. The destructor ends the
// lease on whichever server has it by then. Thread-safe once passed to HandBackAfterRestarts.
class Lease {
 public:
  explicit Lease(std::shared_ptr<Session> session) : session_(std::move(session)) {}
  ~Lease();

  const std::string& request_id() const { return request_id_; }
  std::shared_ptr<Session> session() const;

  // Returns the lease's receipt. An early reader has none until the load has succeeded.
  using Receipt = std::function<std::string()>;

  // Trades the response's tickets for descriptors. `first` is the first segment's descriptor if it
  // came with the response.
  Status Redeem(const resident_v1_AcquireResponse* response, std::optional<ProcessFd> first,
                Deadline deadline);

  // The descriptors that Redeem got. There are none for cuda-ipc memory, or after Hold has failed.
  const std::vector<SegmentFd>& segments() const { return segments_; }

  // Keeps the descriptors, and the receipt that a restarted server needs: the one in `granted`, or
  // else `later`'s. If there is none, or leases would then hold more than a quarter of the
  // process's descriptor limit, it closes the descriptors and returns false.
  bool Hold(const resident_v1_Lease* granted, Receipt later = nullptr);

  // The server's id for the lease, once Hold has been called.
  const std::string& id() const { return id_; }

  // Hands the lease back to the server of `session`, unless that has it. If the server rejects it
  // permanently, this succeeds and does not offer the lease to that server again.
  Status HandBack(const std::shared_ptr<Session>& session);

  // When a suspended reader may next ask for a copy in the host cache. Guarded by LockProcess.
  struct Backoff {
    Deadline next_try;
    std::chrono::milliseconds pause{};
  };
  const std::shared_ptr<Backoff> host_cache_backoff = std::make_shared<Backoff>();

  // Set when the server is unresponsive, so that the destructor does not wait for it.
  std::atomic<bool> timed_out = false;

 private:
  const std::string request_id_ = RandomToken();
  const uint64_t generation_ = ProcessGeneration();
  std::shared_ptr<Session> session_;  // Guarded by LockProcess, as is the next.
  std::shared_ptr<Session> tried_;    // A newer session, whose server may have accepted the lease.
  std::string id_;
  Receipt receipt_;  // Set once the descriptors count against the limit.
  std::vector<ProcessFd> descriptors_;
  std::vector<SegmentFd> segments_;
};

// The failure of a call that needs Hold to have succeeded.
Failure TooManyDescriptors();

}  // namespace resident::client
