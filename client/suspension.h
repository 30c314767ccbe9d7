// A suspended reader always holds a lease on one whole copy of its version: first on the GPU's, and
// then on the host cache's. It gives up one only when it has the other's descriptors, so neither an
// eviction nor the server's death can lose the data.
#pragma once

#include <memory>
#include <string>

#include "client/client.h"
#include "client/lease.h"
#include "common/device_id.h"
#include "resident.h"

namespace resident::client {

// Holds a suspended reader's lease, and trades it for one on the host cache as soon as it can.
// Destroying it ends the lease, unless the caller has taken a reference to that. Thread-safe.
class Suspension {
 public:
  // If the host cache has no copy yet, a thread waits for one. The lease stays on the GPU
  // meanwhile.
  static Result<std::shared_ptr<Suspension>> Begin(std::shared_ptr<Lease> on_gpu,
                                                   const std::string& server_program);

  Suspension(std::shared_ptr<Lease> on_gpu, std::string server_program)
      : server_program_(std::move(server_program)), lease_(std::move(on_gpu)) {}

  struct Held {
    std::shared_ptr<Lease> lease;
    bool is_in_host_cache;
  };
  Held held() const;

  // Returns a lease on `gpu`: the one that is held if that will do, and otherwise a new one. Fails
  // with LEASE_NOT_FOUND if the server does not take the held lease back.
  Result<std::shared_ptr<Lease>> LeaseOn(const DeviceId& gpu,
                                         const resident_resume_options& options) const;

 private:
  static Status MoveToHostCache(const std::weak_ptr<Suspension>& weak, bool may_wait);
  static void KeepTrying(const std::weak_ptr<Suspension>& weak);

  const std::string server_program_;
  std::shared_ptr<Lease> lease_;   // Guarded by LockProcess.
  bool is_in_host_cache_ = false;  // Guarded by LockProcess.
};

}  // namespace resident::client
