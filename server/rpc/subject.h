#pragma once

#include <functional>
#include <string_view>

#include "server/catalog/catalog.h"
#include "server/config/configuration.h"

namespace resident::server {

class PeerClient;

// What one tenant's sockets serve, all of which must outlive them.
struct Subject {
  Catalog& catalog;
  const ReceiptSigner& notary;
  const Configuration& configuration;

  // Told of each call that has been answered, on that call's thread.
  std::function<void(std::string_view method, Duration time, const Status&)> on_call;

  std::function<void()> on_stop;  // The operator asks the server to exit. It must not block.
  bool self_started = false;
  std::string node_name;
  PeerClient* peers = nullptr;  // In a cluster.
};

}  // namespace resident::server
