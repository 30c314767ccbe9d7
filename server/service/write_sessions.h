// Datasets that clients write. An Acquire with a key, or to publish, gives one client the loader
// role: a lease on a replica that counts as loading and has no name yet. Whatever ends the lease
// ends the role and frees the memory. draft.h has the loader's calls.
#pragma once

#include <string>

#include "server/service/acquire.h"
#include "server/service/draft.h"

namespace resident::server {

// The name under which clients build `name` and `key` in that place. Two builders need not write
// the same bytes, so each place has its own dataset. Null stands for durable data, which has one.
std::string BuiltName(const std::string& name, const std::string& key, const Placement* placement);

// Gives the caller what an earlier loader built, here or on another node, or else the loader role.
Result<Grant> AcquireToWrite(TenantService& service, const AcquireCommand& command,
                             RequestState& request);

}  // namespace resident::server
