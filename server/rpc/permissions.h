// Who may reach a socket.
#pragma once

#include <string>

#include "server/config/tenants.h"

namespace resident::server {

// Creates the directory of a tenant's socket if need be. Fails if anyone but the server and root
// could put something else in the socket's place.
Status PrepareDirectoryOf(const std::string& socket);

Status SetPermissions(const std::string& path, const Permissions& permissions);

}  // namespace resident::server
