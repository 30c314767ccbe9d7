#include "client/session.h"

#include <poll.h>
#include <sys/socket.h>

#include <map>

#include "client/arena.h"
#include "common/unix_socket.h"

namespace resident::client {
namespace {

constexpr std::chrono::seconds kGreetingTimeout{10};
constexpr size_t kMaxIdleChannels = 4;

// By socket, under LockProcess.
std::map<std::string, std::weak_ptr<Session>>& sessions =
    *new std::map<std::string, std::weak_ptr<Session>>;

std::shared_ptr<Session> FindAlive(const SocketPath& socket) {
  const auto lock = LockProcess();
  const auto entry = sessions.find(socket.grpc);
  std::shared_ptr<Session> session = entry == sessions.end() ? nullptr : entry->second.lock();
  return session && session->alive() ? session : nullptr;
}

Result<std::string> Greet(int handles, const SocketPath& socket) {
  const Deadline deadline = DeadlineIn(kGreetingTimeout);
  RETURN_IF_ERROR(Connect(handles, socket.handles(), deadline));
  RETURN_IF_ERROR(Await(handles, POLLIN, deadline));
  ASSIGN_OR_RETURN(const Packet packet, ReceivePacket(handles));
  Arena arena;
  ASSIGN_OR_RETURN(const auto* greeting, arena.Parse(resident_v1_Greeting_parse, packet.bytes));
  return std::string(View(resident_v1_Greeting_lifeline(greeting)));
}

}  // namespace

Result<std::shared_ptr<Session>> Session::Get(const SocketPath& socket) {
  if (std::shared_ptr<Session> existing = FindAlive(socket)) return existing;
  ASSIGN_OR_RETURN(std::shared_ptr<Session> opened, Open(socket));
  const auto lock = LockProcess();
  if (std::shared_ptr<Session> faster = FindAlive(socket)) return faster;
  sessions[socket.grpc] = opened;
  return opened;
}

Result<std::shared_ptr<Session>> Session::Open(const SocketPath& socket) {
  ASSIGN_OR_RETURN(ProcessFd handles, ProcessFd::Open([] { return NewSocket(SOCK_SEQPACKET); }));
  Result<std::string> lifeline = Greet(handles.get(), socket);
  if (!lifeline) {
    return Reword(lifeline.error(), "no server answers at ", Quote(socket.grpc), ": ",
                  lifeline.error().message,
                  ". Start residentd there. In a container, mount the socket's whole directory.");
  }
  return std::shared_ptr<Session>(new Session(socket, std::move(handles), *std::move(lifeline)));
}

bool Session::alive() const { return handles_.get() >= 0 && !HungUp(handles_.get()); }

Status Session::Stream(std::string_view method, std::string_view request, Deadline deadline,
                       const OnMessage& on_message) {
  ASSIGN_OR_RETURN(std::unique_ptr<Channel> channel, TakeChannel(deadline));
  Status status = channel->Call(method, request, deadline, on_message);
  const auto lock = LockProcess();
  if (channel->usable() && idle_.size() < kMaxIdleChannels) idle_.push_back(std::move(channel));
  return status;
}

Result<std::string> Session::Call(std::string_view method, std::string_view request,
                                  Deadline deadline) {
  std::string response;
  RETURN_IF_ERROR(Stream(method, request, deadline, [&](std::string_view message) {
    response = message;
    return Status();
  }));
  return response;
}

Result<ProcessFd> Session::Redeem(std::string_view ticket, Deadline deadline) {
  Arena arena;
  auto* redeem = arena.New(resident_v1_Redeem_new);
  resident_v1_Redeem_set_ticket(redeem, arena.Copy(ticket));
  auto* request = arena.New(resident_v1_HandleRequest_new);
  resident_v1_HandleRequest_set_redeem(request, redeem);

  const std::scoped_lock one_at_a_time(redeem_mutex_);
  RETURN_IF_ERROR(
      SendPacket(handles_.get(), arena.Serialize(resident_v1_HandleRequest_serialize, request)));
  for (;;) {
    RETURN_IF_ERROR(Await(handles_.get(), POLLIN, deadline));
    const resident_v1_HandleResponse* response = nullptr;
    ASSIGN_OR_RETURN(ProcessFd passed, ProcessFd::Open([&]() -> Result<Fd> {
                       ASSIGN_OR_RETURN(Packet packet, ReceivePacket(handles_.get()));
                       ASSIGN_OR_RETURN(
                           response, arena.Parse(resident_v1_HandleResponse_parse, packet.bytes));
                       return std::move(packet.passed);
                     }));
    // Any other answers a call that timed out.
    if (View(resident_v1_HandleResponse_ticket(response)) != ticket) continue;

    if (const auto* error = resident_v1_HandleResponse_error(response)) {
      return Failure(Error{static_cast<Code>(resident_v1_HandleError_code(error)),
                           std::string(View(resident_v1_HandleError_reason(error))),
                           std::string(View(resident_v1_HandleError_message(error)))});
    }
    if (passed.get() >= 0) return passed;
    return Fail(kSystemFailed, "the dataset's descriptor did not arrive. Raise `ulimit -n`.");
  }
}

Result<std::unique_ptr<Channel>> Session::TakeChannel(Deadline deadline) {
  for (const auto lock = LockProcess(); !idle_.empty();) {
    std::unique_ptr<Channel> channel = std::move(idle_.back());
    idle_.pop_back();
    if (channel->usable()) return channel;
  }
  return Channel::Open(socket_.grpc, deadline);
}

}  // namespace resident::client
