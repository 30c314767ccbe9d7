#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <string>
#include <thread>

#include "common/fd.h"
#include "server/rpc/service_context.h"

namespace resident::server {

// Serves the handle socket of handles.proto until it is destroyed, which ends every lifeline.
//
// Each connection has a thread, asleep but for its client's requests. So the memory that a dead
// client leaves is freed at once, and a driver that is slow to free it delays nobody else.
class HandleServer {
 public:
  // `listener` listens at `path`.
  HandleServer(ServiceContext server, std::string path, Fd listener);
  ~HandleServer();

 private:
  void Accept(const std::stop_token& stop);
  void Admit(Fd accepted);
  void Refuse(const Fd& connection, const Failure& failure) const;

  const ServiceContext server_;
  const std::string path_;
  const Fd listener_;
  Fd spare_;  // Makes room to refuse a connection when there are no descriptors left.
  std::mutex mutex_;
  std::condition_variable closed_;
  std::list<Fd> connections_;
  std::jthread acceptor_;
};

}  // namespace resident::server
