#include "client/session.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <map>

#include "common/unix_socket.h"

namespace resident::client {
namespace {

constexpr std::chrono::seconds kGreetingTimeout{10};
constexpr std::chrono::seconds kReleaseTimeout{10};
constexpr std::chrono::microseconds kSpinTime{400};
constexpr size_t kMaxIdleChannels = 4;

// Requires LockProcess.
std::map<std::string, std::weak_ptr<Session>>& Sessions() {
  static auto& sessions = *new std::map<std::string, std::weak_ptr<Session>>;
  return sessions;
}

std::shared_ptr<Session> FindAlive(const SocketPath& socket) {
  const auto lock = LockProcess();
  const auto known = Sessions().find(socket.grpc);
  std::shared_ptr<Session> session = known == Sessions().end() ? nullptr : known->second.lock();
  return session && session->alive() ? session : nullptr;
}

Failure FailureOf(const resident_v1_HandleError* error) {
  return Failure(Error{static_cast<Code>(resident_v1_HandleError_code(error)),
                       std::string(View(resident_v1_HandleError_reason(error))),
                       std::string(View(resident_v1_HandleError_message(error)))});
}

struct HandleReply {
  const resident_v1_HandleResponse* response = nullptr;
  std::optional<ProcessFd> passed;
};

Result<HandleReply> Receive(Arena& arena, int handles, Deadline deadline) {
  // The reply usually comes within this time, and a thread that slept would take a third of it to
  // wake up. Yielding lets a server on the same processor run.
  const Deadline spin_until = DeadlineIn(kSpinTime);
  for (pollfd reply{handles, POLLIN}; poll(&reply, 1, 0) == 0 && DeadlineIn({}) < spin_until;) {
    sched_yield();
  }
  RETURN_IF_ERROR(Await(handles, POLLIN, deadline));
  const auto no_fork = LockProcess();
  ASSIGN_OR_RETURN(Packet packet, ReceivePacket(handles));
  HandleReply reply;
  if (packet.passed || packet.dropped) reply.passed.emplace(std::move(packet.passed));
  ASSIGN_OR_RETURN(reply.response, arena.Parse(resident_v1_HandleResponse_parse, packet.bytes));
  return reply;
}

}  // namespace

Result<std::shared_ptr<Session>> Session::Get(const SocketPath& socket) {
  if (std::shared_ptr<Session> existing = FindAlive(socket)) return existing;
  ASSIGN_OR_RETURN(std::shared_ptr<Session> opened, Open(socket));
  const auto lock = LockProcess();
  if (std::shared_ptr<Session> concurrent = FindAlive(socket)) return concurrent;
  Sessions()[socket.grpc] = opened;
  return opened;
}

bool Session::IsKnown(const SocketPath& socket) {
  const auto lock = LockProcess();
  return Sessions().contains(socket.grpc);
}

Result<std::shared_ptr<Session>> Session::Open(const SocketPath& socket) {
  ASSIGN_OR_RETURN(ProcessFd handles, ProcessFd::Open([] {
                     return NewSocket(SOCK_SEQPACKET).transform(ClosedFirstAtDeath);
                   }));
  Result<Greeting> greeting = Greet(handles.get(), socket);
  if (greeting) {
    return std::shared_ptr<Session>(new Session(socket, std::move(handles), *std::move(greeting)));
  }
  const Error& error = greeting.error();
  if (error.Is(kTooManyRequests)) {
    return Reword(error, "the server at ", Quote(socket.grpc),
                  " refused the connection: ", error.message);
  }
  if (error.Is(kNotPermitted)) {
    return Reword(error, "uid ", geteuid(), " may not use the socket ", Quote(socket.grpc), ": ",
                  error.message, ". Use your own tenant's, or have its mode changed.");
  }
  return Reword(error, "no server answers at ", Quote(socket.grpc), ": ", error.message,
                ". Start residentd there. In a container, mount the socket's whole directory.");
}

Result<Session::Greeting> Session::Greet(int handles, const SocketPath& socket) {
  const Deadline deadline = DeadlineIn(kGreetingTimeout);
  RETURN_IF_ERROR(Connect(handles, socket.handles(), deadline));
  RETURN_IF_ERROR(Await(handles, POLLIN, deadline));
  ASSIGN_OR_RETURN(const Packet packet, ReceivePacket(handles));
  Arena arena;
  ASSIGN_OR_RETURN(const auto* greeting, arena.Parse(resident_v1_Greeting_parse, packet.bytes));
  if (const auto* error = resident_v1_Greeting_error(greeting)) return FailureOf(error);
  return Greeting{std::string(View(resident_v1_Greeting_lifeline(greeting))),
                  resident_v1_Greeting_self_started(greeting)};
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

Result<Session::Reply> Session::Acquire(const resident_v1_AcquireRequest* request,
                                        Deadline deadline) {
  Arena arena;
  const std::string_view bytes = arena.Serialize(resident_v1_AcquireRequest_serialize, request);
  const bool may_evict = resident_v1_Hints_private_bytes(resident_v1_AcquireRequest_hints(request));
  if (!resident_v1_AcquireRequest_has_source(request) && !may_evict &&
      bytes.size() < kMaxPacketSize / 2) {
    auto* shortcut = arena.New(resident_v1_HandleRequest_new);
    resident_v1_HandleRequest_set_acquire(shortcut, {bytes.data(), bytes.size()});
    Result<Reply> reply = Exchange(arena, shortcut, deadline);
    if (reply) return reply;
    const bool would_wait =
        reply.error().Is(kReplicaAbsent) && !resident_v1_AcquireRequest_no_wait(request);
    if (!would_wait && !reply.error().Is(kReplyTooLarge)) return reply;
  }
  ASSIGN_OR_RETURN(std::string response, Call("Acquire", bytes, deadline));
  return Reply{std::move(response)};
}

Result<Session::Reply> Session::Redeem(std::string_view ticket, Deadline deadline) {
  Arena arena;
  auto* redeem = arena.New(resident_v1_Redeem_new);
  resident_v1_Redeem_set_ticket(redeem, arena.Copy(ticket));
  auto* request = arena.New(resident_v1_HandleRequest_new);
  resident_v1_HandleRequest_set_redeem(request, redeem);
  return Exchange(arena, request, deadline);
}

Status Session::HandBack(std::string_view receipt, std::span<const ProcessFd> segments) {
  const std::scoped_lock one_at_a_time(hand_back_mutex_);
  Arena arena;
  auto* request = arena.New(resident_v1_HandleRequest_new);
  auto* hand_back = arena.Add(resident_v1_HandleRequest_mutable_hand_back, request);
  resident_v1_HandBack_set_receipt(hand_back, arena.Copy(receipt));
  for (size_t segment = 0; segment < segments.size(); ++segment) {
    resident_v1_HandBack_set_segment(hand_back, segment);
    RETURN_IF_ERROR(Exchange(arena, request, DeadlineIn(kReleaseTimeout), segments[segment].get()));
  }
  return {};
}

void Session::Abandon(std::string_view request_id, bool wait) noexcept try {
  if (!alive()) return;
  Arena arena;
  auto* abandon = arena.New(resident_v1_Abandon_new);
  resident_v1_Abandon_set_request_id(abandon, arena.Copy(request_id));
  auto* request = arena.New(resident_v1_HandleRequest_new);
  resident_v1_HandleRequest_set_abandon(request, abandon);
  // Tries twice, so that one failed send does not leave a lease that would block a later Evict.
  const Deadline deadline = DeadlineIn(kReleaseTimeout);
  if (wait && (Exchange(arena, request, deadline) || Exchange(arena, request, deadline))) return;
  resident_v1_Abandon_set_silent(abandon, true);
  SendOrQueue(std::string(arena.Serialize(resident_v1_HandleRequest_serialize, request)));
} catch (const std::bad_alloc&) {
  return;  // The lease ends with the session.
}

void Session::SendOrQueue(std::string packet) {
  if (SendPacket(handles_.get(), packet)) return;
  const auto lock = LockProcess();
  unsent_.push_back(std::move(packet));
}

void Session::SendQueued() {
  auto lock = LockProcess();
  std::vector<std::string> packets = std::exchange(unsent_, {});
  lock.unlock();
  for (std::string& packet : packets) SendOrQueue(std::move(packet));
}

Result<Session::Reply> Session::Exchange(Arena& arena, resident_v1_HandleRequest* request,
                                         Deadline deadline, int passed) {
  std::unique_lock lock(exchange_mutex_, std::defer_lock);
  if (deadline == kNoDeadline) {
    lock.lock();
  } else if (!lock.try_lock_until(deadline)) {
    return TimedOut();
  }
  SendQueued();
  resident_v1_HandleRequest_set_id(request, ++exchanges_);
  RETURN_IF_ERROR(SendPacket(
      handles_.get(), arena.Serialize(resident_v1_HandleRequest_serialize, request), passed));
  HandleReply reply;
  do {  // Responses with other ids belong to calls that timed out.
    ASSIGN_OR_RETURN(reply, Receive(arena, handles_.get(), deadline));
  } while (resident_v1_HandleResponse_id(reply.response) != exchanges_);

  if (const auto* error = resident_v1_HandleResponse_error(reply.response)) {
    return FailureOf(error);
  }
  return Reply{std::string(View(resident_v1_HandleResponse_acquired(reply.response))),
               std::move(reply.passed)};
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
