// The library's one thread. It sleeps until a server hangs up, and then hands this process's leases
// to the next one.
#pragma once

#include <memory>
#include <string>

#include "client/lease.h"

namespace resident::client {

// Does that for a lease that holds its descriptors, for as long as the lease lives. If its server
// was self-started and dies, it starts `server_program`.
Status Keep(const std::shared_ptr<Lease>& lease, const std::string& server_program);

}  // namespace resident::client
