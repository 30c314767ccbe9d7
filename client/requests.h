// From the C API's arguments to the contract's requests.
#pragma once

#include <string>
#include <string_view>

#include "client/arena.h"
#include "client/client.h"
#include "client/source.h"
#include "client/target.h"
#include "resident.h"

namespace resident::client {

// No deadline for zero.
Deadline DeadlineAfter(uint64_t timeout_ms);

// Returns the version.
Result<uint64_t> Register(Client& client, std::string_view name, std::string_view path,
                          const resident_register_options& options);

Status Unregister(Client& client, std::string_view name, Deadline deadline);

Status Evict(Client& client, std::string_view name, Deadline deadline);
Result<resident_summary> Summarize(Client& client, std::string_view name, Deadline deadline);

Result<resident_summary> Watch(Client& client, std::string_view name, uint64_t version,
                               Deadline deadline);

struct LoadProgress {
  uint64_t loaded = 0;
  uint64_t size = 0;
};

// Of the loads that an Acquire of `source` and `key` may be waiting for.
Result<LoadProgress> ProgressOf(Session& session, std::string_view source, std::string_view key,
                                Deadline deadline);

// A Ticker's function for the caller's callback, or none without one.
std::function<Status()> TickFor(resident_wait_callback on_wait, void* context,
                                std::function<LoadProgress()> progress = {});

// The same with the progress of the load that these arguments of an acquire wait for.
std::function<Status()> TickForLoad(Client& client, std::string_view source,
                                    const resident_acquire_options& options);

resident_v1_Hints* NewHints(Arena& arena, int32_t priority, uint32_t deadline_ms,
                            uint64_t private_bytes = 0);

// Whether the caller offers to load the data.
inline bool Offers(const resident_acquire_options& options) {
  return options.key || options.flags & RESIDENT_ACQUIRE_PUBLISH;
}

// The device that `options` name or, if they do not, the one that goes without saying.
Result<Target> ChooseTarget(Session& session, const resident_acquire_options& options,
                            Deadline deadline);

// An Acquire of `source`, a name or a path, whose lease will be tied to `session`.
Result<resident_v1_AcquireRequest*> NewAcquireRequest(Arena& arena, Session& session,
                                                      std::string_view source, const Target& target,
                                                      const resident_acquire_options& options,
                                                      Deadline deadline);

// These two lack only the lease's id.
Result<resident_v1_AllocateRequest*> NewAllocateRequest(Arena& arena,
                                                        std::span<const resident_tensor> tensors);
Result<resident_v1_SealRequest*> NewSealRequest(Arena& arena,
                                                std::span<const resident_metadata> metadata,
                                                std::string_view digest);

}  // namespace resident::client
