// Implements the protocol of handles.proto on one connection.
#pragma once

#include <string>

#include "server/rpc/service_context.h"

namespace resident::server {

// Greets the client and answers its requests until it disconnects, which ends its leases. `path` is
// the path of the handle socket.
void ServeConnection(const ServiceContext& server, const std::string& path, int connection);

// Sends the client a greeting that holds the error, and records the refusal as a failed call.
void RefuseConnection(const ServiceContext& server, int connection, const Failure& failure);

Failure OutOfDescriptors();

}  // namespace resident::server
