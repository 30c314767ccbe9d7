#include "server/rpc/handles/handle_server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "server/rpc/handles/handle_connection.h"

namespace resident::server {
namespace {

Fd OpenSpare() { return Fd(open("/", O_PATH | O_CLOEXEC)); }

}  // namespace

HandleServer::HandleServer(ServiceContext server, std::string path, Fd listener)
    : server_(std::move(server)),
      path_(std::move(path)),
      listener_(std::move(listener)),
      spare_(OpenSpare()),
      acceptor_([this](const std::stop_token& stop) { Accept(stop); }) {}

HandleServer::~HandleServer() {
  unlink(path_.c_str());  // First, or readers would take this server for one that has died.
  acceptor_.request_stop();
  shutdown(listener_.get(), SHUT_RDWR);
  acceptor_.join();
  std::unique_lock lock(mutex_);
  for (const Fd& connection : connections_) shutdown(connection.get(), SHUT_RDWR);
  closed_.wait(lock, [this] { return connections_.empty(); });
}

void HandleServer::Accept(const std::stop_token& stop) {
  const auto take = [this] { return Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)); };
  while (!stop.stop_requested()) {
    std::ignore = Await(listener_.get(), POLLIN, kNoDeadline);
    Fd accepted = take();
    const bool is_full = !accepted && errno == EMFILE;
    if (is_full) {
      spare_ = Fd();
      accepted = take();
    }
    if (!accepted) {  // It is still in the queue, so poll will not wait.
      if (!stop.stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    } else if (is_full) {
      Refuse(std::exchange(accepted, Fd()), OutOfDescriptors());
    } else {
      Admit(std::move(accepted));
    }
    if (!spare_) spare_ = OpenSpare();
  }
}

void HandleServer::Admit(Fd accepted) {
  const std::scoped_lock lock(mutex_);
  if (const uint32_t limit = server_.service.tenant.max_connections; connections_.size() >= limit) {
    return Refuse(accepted, Fail(kTooManyRequests, "the limit of ", Count(limit, "connection"),
                                 " is reached. Stop some of the processes that use it."));
  }
  const auto connection = connections_.insert(connections_.end(), std::move(accepted));
  try {
    std::thread([this, connection] {
      ServeConnection(server_, path_, connection->get());
      const std::scoped_lock closing(mutex_);
      connections_.erase(connection);
      closed_.notify_all();
    }).detach();
  } catch (const std::system_error&) {
    Refuse(*connection, Fail(kTooManyRequests,
                             "the server cannot start another thread. Raise its limit on them."));
    connections_.erase(connection);
  }
}

void HandleServer::Refuse(const Fd& connection, const Failure& failure) const {
  RefuseConnection(connection.get(), failure.error());
  server_.on_call("Connect", {}, failure);
}

}  // namespace resident::server
