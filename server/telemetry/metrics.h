#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/owned.h"
#include "server/config/configuration.h"
#include "server/service/tenant_manager.h"

namespace resident::server {

// The Prometheus metrics, whose names are public: see docs/monitoring.md. Thread-safe.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  void CountReplica(const ReplicaEvent& event);
  void CountPeerBytes(bool sent, uint64_t bytes);
  void CountPeers(size_t up, size_t down);
  void CountCall(std::string_view method, Duration time, const Status& status);

  // Answers GET /metrics at "HOST:PORT" for as long as the result lasts, which is the port. This
  // object and the arguments must outlive that.
  Result<Owned<int>> Serve(const std::string& address, const TenantManager& tenants,
                           const Configuration& configuration);

 private:
  struct Counters;
  const std::unique_ptr<Counters> counters_;
};

}  // namespace resident::server
