// The commands that change something. Their requests hold devices as they were typed.
#pragma once

#include "client/cli/server.h"
#include "resident.h"

namespace resident::cli {

Status Register(Server& server, v1::RegisterRequest request, bool json);

// With `json` a failure's code, reason and message are printed too.
Status Prefetch(Server& server, const std::string& source, resident_acquire_options options,
                bool json);

Status Reclaim(Server& server, uint64_t bytes, const resident_reclaim_options& options);
Status Evict(Server& server, v1::EvictRequest request);
Status Remove(Server& server, const std::string& name);

// Returns when the server has let go of its socket. It succeeds if there is none.
Status Stop(Server& server);

}  // namespace resident::cli
