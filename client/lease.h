#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "client/session.h"
#include "common/id.h"

namespace resident::client {

// This process's end of a lease, from before it is asked for. Destroying it ends the lease, with
// whichever server has it by then. Thread-safe, once it has been kept.
class Lease {
 public:
  explicit Lease(std::shared_ptr<Session> session) : session_(std::move(session)) {}
  ~Lease();

  const std::string& request_id() const { return request_id_; }
  std::shared_ptr<Session> session() const;

  // An early reader's comes only when the load has succeeded.
  using Receipt = std::function<std::string()>;

  // Takes what a later server needs. It declines if such descriptors would take more than a
  // quarter of what the process may have.
  bool Hold(Receipt receipt, std::vector<ProcessFd> descriptors);

  // After a failure that a repeat cannot mend, the lease stays away from that server.
  Status HandBack(const std::shared_ptr<Session>& session);

  // The server is stuck, so the lease's end is not waited for.
  std::atomic<bool> timed_out = false;

 private:
  const std::string request_id_ = RandomToken();
  const uint64_t generation_ = ProcessGeneration();
  std::shared_ptr<Session> session_;  // Under LockProcess.
  std::shared_ptr<Session> tried_;    // A later one, which may or may not have taken it.
  Receipt receipt_;
  std::vector<ProcessFd> descriptors_;
};

}  // namespace resident::client
