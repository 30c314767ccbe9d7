#include "client/hints.h"

#include "client/requests.h"
#include "client/waiting.h"

namespace resident::client {

Result<uint64_t> Reclaim(Client& client, uint64_t bytes, const resident_reclaim_options& options) {
  const Ticker ticker(TickFor(options.on_wait, options.context));
  const Deadline deadline = DeadlineAfter(options.timeout_ms);
  return client.Retry(deadline, [&](const std::shared_ptr<Session>& session) -> Result<uint64_t> {
    ASSIGN_OR_RETURN(const Target target,
                     ChooseTarget(*session, {.device = options.device}, deadline));
    Arena arena;
    auto* request = arena.New(resident_v1_ReclaimRequest_new);
    resident_v1_ReclaimRequest_set_device(request, arena.Copy(target.id().text));
    resident_v1_ReclaimRequest_set_bytes(request, options.promise ? 0 : bytes);
    resident_v1_ReclaimRequest_set_hints(
        request,
        NewHints(arena, options.priority, options.deadline_ms, options.promise ? bytes : 0));
    ASSIGN_OR_RETURN(
        const std::string reply,
        session->Call("Reclaim", arena.Serialize(resident_v1_ReclaimRequest_serialize, request),
                      deadline));
    return arena.Parse(resident_v1_ReclaimResponse_parse, reply)
        .transform(resident_v1_ReclaimResponse_freed_bytes);
  });
}

Result<std::string> Prefetch(Client& client, std::string_view source,
                             const resident_acquire_options& options) {
  if (options.key || options.version || options.deadline_ms || options.private_bytes ||
      options.stall_timeout_ms ||
      (options.flags & ~uint64_t{RESIDENT_ACQUIRE_NO_WAIT | RESIDENT_ACQUIRE_MAY_BORROW})) {
    return Fail(kInvalidArgument,
                "an option is set that applies only to an acquire, not to a prefetch.");
  }
  const Ticker ticker(TickForLoad(client, source, options));
  const Deadline deadline = DeadlineAfter(options.timeout_ms);
  return client
      .Retry(
          deadline,
          [&](const std::shared_ptr<Session>& session) -> Result<std::string> {
            Arena arena;
            ASSIGN_OR_RETURN(const Target target, ChooseTarget(*session, options, deadline));
            ASSIGN_OR_RETURN(auto* acquire,
                             NewAcquireRequest(arena, *session, source, target, options, deadline));
            auto* request = arena.New(resident_v1_PrefetchRequest_new);
            resident_v1_PrefetchRequest_set_name(request, resident_v1_AcquireRequest_name(acquire));
            if (resident_v1_AcquireRequest_has_source(acquire)) {
              resident_v1_PrefetchRequest_set_source(
                  request, arena.Add(resident_v1_AcquireRequest_mutable_source, acquire));
            }
            resident_v1_PrefetchRequest_set_device(request,
                                                   resident_v1_AcquireRequest_device(acquire));
            resident_v1_PrefetchRequest_set_handle_kind(request, options.handle_kind);
            resident_v1_PrefetchRequest_set_priority(request, options.priority);
            resident_v1_PrefetchRequest_set_no_wait(request,
                                                    options.flags & RESIDENT_ACQUIRE_NO_WAIT);
            resident_v1_PrefetchRequest_set_may_borrow(request,
                                                       options.flags & RESIDENT_ACQUIRE_MAY_BORROW);
            return session->Call("Prefetch",
                                 arena.Serialize(resident_v1_PrefetchRequest_serialize, request),
                                 deadline);
          })
      .transform_error(std::bind_front(WithHubHint, source));
}

}  // namespace resident::client
