#pragma once

#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "common/fd.h"
#include "server/base/cancellation.h"

namespace resident::server {

// Accepts other nodes' connections, and tells data streams from gRPC by their first byte.
class PeerListener {
 public:
  // A handler must not block. A data stream's socket comes without its mark.
  struct Handlers {
    std::function<void(Fd socket, int listener)> on_grpc;
    std::function<void(Fd socket)> on_data_stream;
  };

  // Listens on all addresses of a HOST:PORT, until it is destroyed.
  Status Start(const std::string& address, Handlers handlers);

 private:
  void Run(const Handlers& handlers, const CancellationToken& stop) const;

  std::vector<Fd> listeners_;
  Fd wake_up_;
  std::jthread thread_;
};

}  // namespace resident::server
