// The commands that modify the server's state. Their requests hold devices as the user typed them.
#pragma once

#include "client/cli/server.h"
#include "resident.h"

namespace resident::cli {

Status Register(Server& server, v1::RegisterRequest request, bool json);

// With `json`, also prints a failure's code, reason and message.
Status Prefetch(Server& server, const std::string& source, resident_acquire_options options,
                bool json);

Status Reclaim(Server& server, uint64_t bytes, const resident_reclaim_options& options);

// A builder's plain name stands for all its entries. A failure for one name stops no other. Without
// `names`, Evict sends the request as it is.
Status Evict(Server& server, v1::EvictRequest request, const std::vector<std::string>& names);
// Only with `yes` does a plain name stand for its durable entries too.
Status Remove(Server& server, const std::vector<std::string>& names, bool yes);

// Returns once the server has released its socket. Succeeds if no server is running.
Status Stop(Server& server);

}  // namespace resident::cli
