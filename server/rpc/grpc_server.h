#pragma once

#include <functional>
#include <memory>

#include "common/socket_path.h"
#include "server/catalog/catalog.h"

namespace resident::server {

// Serves resident.v1.Residency, health and reflection until it is destroyed, which cancels the
// calls in progress and waits for their handlers.
class GrpcServer {
 public:
  // `on_stop` is called when a client asks the server to exit. It must not block.
  static Result<std::unique_ptr<GrpcServer>> Start(Catalog& catalog, const SocketPath& socket,
                                                   std::function<void()> on_stop);

  virtual ~GrpcServer() = default;
};

}  // namespace resident::server
