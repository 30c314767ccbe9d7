// The calls that free memory or load ahead of time, without taking a lease.
#pragma once

#include <string>
#include <string_view>

#include "client/client.h"
#include "resident.h"

namespace resident::client {

// Returns the number of bytes freed.
Result<uint64_t> Reclaim(Client& client, uint64_t bytes, const resident_reclaim_options& options);

// Returns the serialized PrefetchResponse.
Result<std::string> Prefetch(Client& client, std::string_view source,
                             const resident_acquire_options& options);

}  // namespace resident::client
