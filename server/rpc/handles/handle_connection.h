// The protocol of handles.proto, on one connection.
#pragma once

#include <string>

#include "server/rpc/service_context.h"

namespace resident::server {

// Greets the client, and answers it until it has gone. Its leases have then ended. `path` is the
// handle socket's.
void ServeConnection(const ServiceContext& server, const std::string& path, int connection);

// Greets it with an error.
void RefuseConnection(int connection, const Error& error);

Failure OutOfDescriptors();

}  // namespace resident::server
