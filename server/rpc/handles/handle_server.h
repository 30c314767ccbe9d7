#pragma once

#include <string>
#include <thread>

#include "common/fd.h"
#include "server/base/quota.h"
#include "server/base/thread_group.h"
#include "server/rpc/service_context.h"

namespace resident::server {

// Serves the handle socket of handles.proto until it is destroyed, which ends every lifeline.
//
// Each connection has a thread, which sleeps between its client's requests. So the memory of a dead
// client is freed at once, and a driver that is slow to free it delays no other client.
class HandleServer {
 public:
  // `listener` is a listening socket, which clients reach at `path`.
  HandleServer(ServiceContext server, std::string path, Fd listener);

 private:
  void AcceptConnections(const CancellationToken& stop);
  void StartServing(Fd accepted, const CancellationToken& stop);

  const ServiceContext server_;
  const std::string path_;
  const Fd listener_;
  Fd spare_;  // Closing it frees a descriptor with which to refuse a connection after EMFILE.
  Quota connections_{server_.service.tenant.max_connections};
  ThreadGroup threads_;
  std::jthread acceptor_;  // Cancelling its token also shuts down every connection.
};

}  // namespace resident::server
