// The commands that change something. Their requests hold paths and devices as they were typed.
#pragma once

#include "client/cli/server.h"

namespace resident::cli {

Status Register(Server& server, v1::RegisterRequest request, bool json);
Status Evict(Server& server, v1::EvictRequest request);
Status Remove(Server& server, const std::string& name);

// Returns when the server has let go of its socket. It succeeds if there is none.
Status Stop(Server& server);

}  // namespace resident::cli
