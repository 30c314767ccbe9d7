// The library's only thread. It sleeps until a server disconnects, and then hands this process's
// leases back to the next server.
#pragma once

#include <memory>
#include <string>

#include "client/lease.h"

namespace resident::client {

// Hands `lease` back after every server restart for as long as the lease lives. The lease must hold
// its descriptors. If a self-started server dies, the thread starts `server_program`.
Status HandBackAfterRestarts(const std::shared_ptr<Lease>& lease,
                             const std::string& server_program);

}  // namespace resident::client
