// Builds the protocol's requests from the C API's arguments.
#pragma once

#include <string>
#include <string_view>

#include "client/arena.h"
#include "client/client.h"
#include "client/source.h"
#include "client/target.h"
#include "resident.h"

namespace resident::client {

// Returns kNoDeadline if `timeout_ms` is zero.
Deadline DeadlineAfter(uint64_t timeout_ms);

// Returns the registered version.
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

// Returns the total progress of the loads that an Acquire of `source` and `key` may be waiting for.
Result<LoadProgress> ProgressOf(Session& session, std::string_view source, std::string_view key,
                                Deadline deadline);

// Returns a Ticker function that calls `on_wait`, or an empty function if `on_wait` is null.
std::function<Status()> TickFor(resident_wait_callback on_wait, void* context,
                                std::function<LoadProgress()> progress = {});

// Returns a Ticker function that passes `options.on_wait` the progress of the load of `source`.
std::function<Status()> TickForLoad(Client& client, std::string_view source,
                                    const resident_acquire_options& options);

resident_v1_Hints* NewHints(Arena& arena, int32_t priority, uint32_t deadline_ms,
                            uint64_t private_bytes = 0);

// Whether the caller offers to load the data.
inline bool OffersToLoad(const resident_acquire_options& options) {
  return options.key || options.flags & RESIDENT_ACQUIRE_PUBLISH;
}

// Returns the device that `options` names, or else the default device.
Result<Target> ChooseTarget(Session& session, const resident_acquire_options& options,
                            Deadline deadline);

// Builds an Acquire request for `source`, a name or a path. Its lease will be tied to `session`.
Result<resident_v1_AcquireRequest*> NewAcquireRequest(Arena& arena, Session& session,
                                                      std::string_view source, const Target& target,
                                                      const resident_acquire_options& options,
                                                      Deadline deadline);

// The same without a name or a path.
resident_v1_AcquireRequest* NewAcquireRequest(Arena& arena, const Session& session,
                                              const DeviceId& device,
                                              const resident_acquire_options& options);

// Builds an Allocate request. The caller sets the lease id.
Result<resident_v1_AllocateRequest*> NewAllocateRequest(Arena& arena,
                                                        std::span<const resident_tensor> tensors);

// Builds a Seal request. The caller sets the lease id.
Result<resident_v1_SealRequest*> NewSealRequest(Arena& arena,
                                                std::span<const resident_metadata> metadata,
                                                std::span<const resident_metadata> labels,
                                                std::string_view digest);

}  // namespace resident::client
