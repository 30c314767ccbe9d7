#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/config/configuration.h"
#include "server/service/tenant_service.h"
#include "server/store/receipt_signer.h"

namespace resident::server {

class CancellationWatcher;
class PeerClient;

// What the handlers on one tenant's sockets use. All of it must outlive the sockets.
struct ServiceContext {
  TenantService& service;
  const ReceiptSigner& signer;
  const Configuration& configuration;
  CancellationWatcher& cancellations;

  // Called for each call that has been answered, on that call's thread.
  std::function<void(std::string_view method, Duration time, const Status&)> on_call;

  // Called when the operator asks the server to exit. It must not block.
  std::function<void()> on_stop;

  bool self_started = false;
  std::string node_name;
  PeerClient* peers = nullptr;  // Null unless the server is in a cluster.
};

}  // namespace resident::server
