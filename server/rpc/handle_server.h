#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "common/fd.h"
#include "server/catalog/replicas.h"

namespace resident::server {

// Serves the handle socket of handles.proto until it is destroyed, which ends every lifeline.
//
// Each connection has a thread, asleep but for its client's requests. So the memory that a dead
// client leaves is freed at once, and a driver that is slow to free it delays nobody else.
class HandleServer {
 public:
  static Result<std::unique_ptr<HandleServer>> Start(Replicas& replicas, const std::string& path);

  HandleServer(Replicas& replicas, Fd listener);
  ~HandleServer();

 private:
  void Accept(const std::stop_token& stop);
  Status Converse(int connection);
  Status Answer(int connection, const LifelineId& lifeline, const std::string& packet);

  Replicas& replicas_;
  const Fd listener_;
  std::mutex mutex_;
  std::condition_variable closed_;
  std::list<Fd> connections_;
  std::jthread acceptor_;
};

}  // namespace resident::server
