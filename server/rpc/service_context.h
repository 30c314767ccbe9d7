#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/config/configuration.h"
#include "server/service/tenant_manager.h"
#include "server/telemetry/log.h"
#include "server/telemetry/metrics.h"

namespace resident::server {

class CancellationWatcher;
class PeerClient;

// What the handlers of one tenant's calls use. Everything that it refers to must outlive them.
struct ServiceContext {
  // Counts an answered call, and logs it if it failed. NOT_FOUND is routine and a caller knows that
  // it has cancelled, so neither is logged.
  void RecordCall(std::string_view method, Duration time, const Status& status) const {
    metrics.CountCall(method, time, status);
    if (status || status.error().code == Code::kNotFound || status.error().Is(kCancelled)) return;
    LogFailure("call_failed", Cat(method, " failed: "), status.error(),
               {{"method", std::string(method)}}, service.tenant.name);
  }

  TenantService& service;
  const TenantManager& tenants;
  const Configuration& configuration;
  CancellationWatcher& cancellations;
  Metrics& metrics;
  std::function<void()> request_stop;  // Makes the server exit soon. It must not block.
  bool self_started = false;
  std::string node_name;
  PeerClient* peers = nullptr;  // Null unless the server is in a cluster.
};

}  // namespace resident::server
