#include "server/rpc/handles/handle_server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

#include "server/rpc/handles/handle_connection.h"

namespace resident::server {
namespace {

// While the result lives, cancelling `stop` shuts the socket down, which wakes its blocked thread.
auto ShutDownOnCancel(const Fd& socket, const CancellationToken& stop) {
  return std::stop_callback(stop, [&socket] { shutdown(socket.get(), SHUT_RDWR); });
}

Fd OpenSpare() { return Fd(open("/", O_PATH | O_CLOEXEC)); }

}  // namespace

HandleServer::HandleServer(ServiceContext server, std::string path, Fd listener)
    : server_(std::move(server)),
      path_(std::move(path)),
      listener_(std::move(listener)),
      spare_(OpenSpare()),
      acceptor_([this](const CancellationToken& stop) { AcceptConnections(stop); }) {}

void HandleServer::AcceptConnections(const CancellationToken& stop) {
  const auto on_cancel = ShutDownOnCancel(listener_, stop);
  const auto take = [this] { return Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)); };
  while (!stop.stop_requested()) {
    std::ignore = Await(listener_.get(), POLLIN, kNoDeadline);
    Fd accepted = take();
    const bool is_out_of_descriptors = !accepted && errno == EMFILE;
    if (is_out_of_descriptors) {
      spare_ = Fd();
      accepted = take();
    }
    if (!accepted) {  // The connection is still in the queue, so poll would not wait.
      SleepFor(std::chrono::milliseconds(10), stop);
    } else if (is_out_of_descriptors) {
      RefuseConnection(server_, std::exchange(accepted, Fd()).get(), OutOfDescriptors());
    } else {
      StartServing(std::move(accepted), stop);
    }
    if (!spare_) spare_ = OpenSpare();
  }
}

void HandleServer::StartServing(Fd accepted, const CancellationToken& stop) {
  const auto connection = std::make_shared<Fd>(std::move(accepted));
  const auto refuse = [&](const auto&... why) {
    RefuseConnection(server_, connection->get(), Fail(kTooManyRequests, why...));
  };
  std::optional<Quota::Charge> charge = connections_.TryCharge(1);
  if (!charge) {
    return refuse("the limit of ", Count(connections_.limit(), "connection"),
                  " is reached. Stop some of the processes that use it.");
  }
  const Status started = threads_.Start([this, connection, stop, charge = std::move(charge)] {
    const auto on_cancel = ShutDownOnCancel(*connection, stop);
    ServeConnection(server_, path_, connection->get());
  });
  if (!started) refuse("the server cannot start another thread. Raise its limit on threads.");
}

}  // namespace resident::server
