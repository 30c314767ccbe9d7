#include "client/session.h"

#include <poll.h>
#include <sys/socket.h>

#include <map>

#include "common/unix_socket.h"

namespace resident::client {
namespace {

constexpr std::chrono::seconds kGreetingTimeout{10};
constexpr std::chrono::seconds kReleaseTimeout{10};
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

struct Answer {
  const resident_v1_HandleResponse* response = nullptr;
  std::optional<ProcessFd> passed;
};

Result<Answer> Receive(Arena& arena, int handles, Deadline deadline) {
  RETURN_IF_ERROR(Await(handles, POLLIN, deadline));
  const auto no_fork = LockProcess();
  ASSIGN_OR_RETURN(Packet packet, ReceivePacket(handles));
  Answer answer;
  if (packet.passed) answer.passed.emplace(std::move(packet.passed));
  ASSIGN_OR_RETURN(answer.response, arena.Parse(resident_v1_HandleResponse_parse, packet.bytes));
  return answer;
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
  ASSIGN_OR_RETURN(ProcessFd handles, ProcessFd::Open([] {
                     return NewSocket(SOCK_SEQPACKET).transform(ClosedFirstAtDeath);
                   }));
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

Result<Session::Acquired> Session::Acquire(const resident_v1_AcquireRequest* request,
                                           Deadline deadline) {
  Arena arena;
  const std::string_view bytes = arena.Serialize(resident_v1_AcquireRequest_serialize, request);
  if (!resident_v1_AcquireRequest_has_source(request) && bytes.size() < kMaxPacketSize / 2) {
    auto* shortcut = arena.New(resident_v1_HandleRequest_new);
    resident_v1_HandleRequest_set_acquire(shortcut, {bytes.data(), bytes.size()});
    Result<Acquired> acquired = Exchange(arena, shortcut, deadline);
    if (acquired || acquired.error().Is(kDeadlineExceeded)) return acquired;
  }
  ASSIGN_OR_RETURN(std::string response, Call("Acquire", bytes, deadline));
  return Acquired{std::move(response)};
}

Result<ProcessFd> Session::Redeem(std::string_view ticket, Deadline deadline) {
  Arena arena;
  auto* redeem = arena.New(resident_v1_Redeem_new);
  resident_v1_Redeem_set_ticket(redeem, arena.Copy(ticket));
  auto* request = arena.New(resident_v1_HandleRequest_new);
  resident_v1_HandleRequest_set_redeem(request, redeem);
  ASSIGN_OR_RETURN(Acquired redeemed, Exchange(arena, request, deadline));
  if (redeemed.descriptor) return *std::move(redeemed.descriptor);
  return Fail(kSystemFailed, "the dataset's descriptor did not arrive. Raise `ulimit -n`.");
}

void Session::Release(std::string_view lease_id) noexcept try {
  if (!alive()) return;
  Arena arena;
  auto* request = arena.New(resident_v1_ReleaseRequest_new);
  resident_v1_ReleaseRequest_set_lease_id(request, arena.Copy(lease_id));
  std::ignore = Call("Release", arena.Serialize(resident_v1_ReleaseRequest_serialize, request),
                     DeadlineIn(kReleaseTimeout));
} catch (const std::bad_alloc&) {
  return;
}

Result<Session::Acquired> Session::Exchange(Arena& arena, resident_v1_HandleRequest* request,
                                            Deadline deadline) {
  const std::scoped_lock one_at_a_time(exchange_mutex_);
  resident_v1_HandleRequest_set_id(request, ++exchanges_);
  RETURN_IF_ERROR(
      SendPacket(handles_.get(), arena.Serialize(resident_v1_HandleRequest_serialize, request)));
  for (;;) {
    ASSIGN_OR_RETURN(Answer answer, Receive(arena, handles_.get(), deadline));
    const std::string_view acquired = View(resident_v1_HandleResponse_acquired(answer.response));
    if (resident_v1_HandleResponse_id(answer.response) != exchanges_) {
      // It answers a call that timed out, whose lease nobody wants any more.
      ASSIGN_OR_RETURN(const auto* late, arena.Parse(resident_v1_AcquireResponse_parse, acquired));
      const resident_v1_Lease* lease = resident_v1_AcquireResponse_lease(late);
      if (lease) Release(View(resident_v1_Lease_id(lease)));
    } else if (const auto* error = resident_v1_HandleResponse_error(answer.response)) {
      return Failure(Error{static_cast<Code>(resident_v1_HandleError_code(error)),
                           std::string(View(resident_v1_HandleError_reason(error))),
                           std::string(View(resident_v1_HandleError_message(error)))});
    } else {
      return Acquired{std::string(acquired), std::move(answer.passed)};
    }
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
