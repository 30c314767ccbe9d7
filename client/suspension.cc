#include "client/suspension.h"

#include <algorithm>

#include "client/reconnect_thread.h"
#include "client/requests.h"
#include "client/waiting.h"

namespace resident::client {
namespace {

// The longest that resident_suspend waits for the server, before it leaves the rest to a thread.
constexpr std::chrono::seconds kSuspendTimeout{1};

constexpr std::chrono::milliseconds kShortestRetryPause{100};
constexpr std::chrono::milliseconds kLongestRetryPause{60'000};

// Takes a lease on the version of the lease `held_id`, and keeps it across restarts.
Result<std::shared_ptr<Lease>> AcquireByLease(const std::shared_ptr<Session>& session,
                                              const std::string& held_id, const DeviceId& device,
                                              const resident_acquire_options& options,
                                              const std::string& server_program,
                                              Deadline deadline) {
  Arena arena;
  auto lease = std::make_shared<Lease>(session);
  auto* request = NewAcquireRequest(arena, *session, device, options);
  resident_v1_AcquireRequest_set_lease_id(request, arena.Copy(held_id));
  resident_v1_AcquireRequest_set_request_id(request, arena.Copy(lease->request_id()));
  const Status taken = [&]() -> Status {
    ASSIGN_OR_RETURN(Session::Reply reply, session->Acquire(request, deadline));
    ASSIGN_OR_RETURN(const auto* response,
                     arena.Parse(resident_v1_AcquireResponse_parse, reply.message));
    RETURN_IF_ERROR(lease->Redeem(response, std::move(reply.descriptor), deadline));
    if (!lease->Hold(resident_v1_AcquireResponse_lease(response))) return TooManyDescriptors();
    return HandBackAfterRestarts(lease, server_program);
  }();
  if (taken) return lease;
  lease->timed_out = taken.error().Is(kDeadlineExceeded);
  return Failure(taken.error());
}

}  // namespace

Result<std::shared_ptr<Suspension>> Suspension::Begin(std::shared_ptr<Lease> on_gpu,
                                                      const std::string& server_program) {
  auto suspension = std::make_shared<Suspension>(std::move(on_gpu), server_program);
  const std::weak_ptr<Suspension> weak = suspension;
  if (!MoveToHostCache(weak, /*may_wait=*/false)) {
    RETURN_IF_ERROR(StartThread([weak] { KeepTrying(weak); }));
  }
  return suspension;
}

Suspension::Held Suspension::held() const {
  const auto lock = LockProcess();
  return {lease_, is_in_host_cache_};
}

Result<std::shared_ptr<Lease>> Suspension::LeaseOn(const DeviceId& gpu,
                                                   const resident_resume_options& options) const {
  const Held from = held();
  if (!from.is_in_host_cache && options.private_bytes == 0) return from.lease;

  const resident_acquire_options hints{.priority = options.priority,
                                       .deadline_ms = options.deadline_ms,
                                       .private_bytes = options.private_bytes};
  const Deadline deadline = DeadlineAfter(options.timeout_ms);
  Client client(from.lease->session()->socket(), server_program_);
  return client.Retry(
      deadline, [&](const std::shared_ptr<Session>& session) -> Result<std::shared_ptr<Lease>> {
        RETURN_IF_ERROR(from.lease->HandBack(session));
        return AcquireByLease(session, from.lease->id(), gpu, hints, server_program_, deadline);
      });
}

// It owns neither the suspension nor its lease while it waits, so that both can end at any time.
Status Suspension::MoveToHostCache(const std::weak_ptr<Suspension>& weak, bool may_wait) {
  std::shared_ptr<Suspension> self = weak.lock();
  if (!self) return {};
  std::shared_ptr<Lease> lease = self->held().lease;
  const std::shared_ptr<Session> session = lease->session();
  const std::string held_id = lease->id();
  const std::string program = self->server_program_;
  self = nullptr;
  lease = nullptr;

  // The reconnect thread gives the lease a new session when the next server is up.
  if (!session->alive()) return Fail(kServerUnavailable, "the server has stopped.");
  const resident_acquire_options options{.flags = may_wait ? 0 : uint64_t{RESIDENT_ACQUIRE_NO_WAIT},
                                         .deadline_ms = UINT32_MAX};
  ASSIGN_OR_RETURN(lease, AcquireByLease(session, held_id, HostCacheId(), options, program,
                                         may_wait ? kNoDeadline : DeadlineIn(kSuspendTimeout)));
  if (self = weak.lock(); self) {
    const auto lock = LockProcess();
    self->lease_.swap(lease);
    self->is_in_host_cache_ = true;
  }
  return {};
}

// The server logs each refusal, so the pause after a refusal grows. The lease stores that pause, so
// that resuming and suspending again does not reset it.
void Suspension::KeepTrying(const std::weak_ptr<Suspension>& weak) {
  const Ticker until_resumed([&] { return weak.expired() ? Status(Fail(kCancelled)) : Status(); });
  std::shared_ptr<Lease::Backoff> backoff;
  if (const auto self = weak.lock()) backoff = self->held().lease->host_cache_backoff;
  for (; !weak.expired(); std::ignore = Ticker::Pause(kShortestRetryPause)) {
    if (const auto lock = LockProcess(); DeadlineIn({}) < backoff->next_try) continue;
    const Status moved = MoveToHostCache(weak, /*may_wait=*/true);
    if (moved) return;
    if (moved.error().Is(kServerUnavailable) || moved.error().Is(kCancelled)) continue;
    const auto lock = LockProcess();
    backoff->pause = std::clamp(2 * backoff->pause, kShortestRetryPause, kLongestRetryPause);
    if (moved.error().Is(kOutOfMemory)) backoff->pause = kLongestRetryPause;  // It can never fit.
    backoff->next_try = DeadlineIn(backoff->pause);
  }
}

}  // namespace resident::client
