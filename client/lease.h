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

  // Stores the receipt and descriptors that a restarted server needs. Returns false if leases would
  // then hold more than a quarter of the process's descriptor limit.
  bool Hold(Receipt receipt, std::vector<ProcessFd> descriptors);

  // Hands the lease back to the server of `session`. If that server rejects it permanently, this
  // succeeds and does not offer the lease to that server again.
  Status HandBack(const std::shared_ptr<Session>& session);

  // Set when the server is unresponsive, so that the destructor does not wait for it.
  std::atomic<bool> timed_out = false;

 private:
  const std::string request_id_ = RandomToken();
  const uint64_t generation_ = ProcessGeneration();
  std::shared_ptr<Session> session_;  // Guarded by LockProcess.
  std::shared_ptr<Session> tried_;    // A newer session, whose server may have accepted the lease.
  Receipt receipt_;
  std::vector<ProcessFd> descriptors_;
};

}  // namespace resident::client
