#include "client/client.h"

#include <unistd.h>

#include "client/self_start.h"
#include "client/waiting.h"

namespace resident::client {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

// How long a call without a deadline waits for a server that this process was connected to.
constexpr auto kWaitForKnown = 60s;

// How long a call without a deadline waits for a server that is known only from its lock file.
constexpr auto kWaitForUnknown = 5s;

// A server that is stopping or crashing may fail calls for this long before it disconnects.
constexpr auto kTimeToHangUp = 2s;

constexpr auto kRetryPause = 10ms;

}  // namespace

Status Client::CheckReachable() {
  const auto session = TryToConnect();
  return session || MayComeBack(session.error()) ? Status() : Failure(session.error());
}

Result<std::shared_ptr<Session>> Client::Connect(Deadline deadline) {
  for (const Deadline begun = DeadlineIn({});;) {
    Result<std::shared_ptr<Session>> session = TryToConnect();
    if (session || !MayComeBack(session.error())) return session;
    if (deadline == kNoDeadline) {
      deadline = begun + (Session::IsKnown(socket_) ? kWaitForKnown : kWaitForUnknown);
    }
    if (DeadlineIn(kRetryPause) >= deadline) return session;
    RETURN_IF_ERROR(Ticker::Pause(kRetryPause));
  }
}

Result<std::string> Client::Call(std::string_view method, std::string_view request,
                                 Deadline deadline) {
  return Retry(deadline, [&](const std::shared_ptr<Session>& session) {
    return session->Call(method, request, deadline);
  });
}

Status Client::RetryPolicy::OnFailure(const Error& error, const Session& session,
                                      Deadline deadline) {
  if (DeadlineIn({}) >= deadline || error.Is(kCancelled)) return Failure(error);
  if (!session.alive()) {
    hang_up_deadline = kNoDeadline;
    return restarts_left-- > 0 ? Status() : Failure(error);
  }
  hang_up_deadline = std::min(hang_up_deadline, DeadlineIn(kTimeToHangUp));
  if (!error.Is(kServerUnavailable) || DeadlineIn({}) >= hang_up_deadline) return Failure(error);
  return Ticker::Pause(kRetryPause);
}

Result<std::shared_ptr<Session>> Client::TryToConnect() {
  Result<std::shared_ptr<Session>> session = Session::Get(socket_);
  if (!session && socket_.is_default && session.error().Is(kServerUnavailable)) {
    session = StartServer(socket_, server_program_);
  }
  const auto lock = LockProcess();
  if (session) session_ = *session;
  return session;
}

// The default server does not come back by itself, because only clients start it.
bool Client::MayComeBack(const Error& error) const {
  if (!error.Is(kServerUnavailable) || socket_.is_default) return false;
  return Session::IsKnown(socket_) || access(socket_.lock().c_str(), F_OK) == 0;
}

}  // namespace resident::client
