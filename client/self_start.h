#pragma once

#include <memory>
#include <string>

#include "client/session.h"

namespace resident::client {

// Starts a server on `socket`, unless another client does so first, and connects to it. Runs
// `program` if that exists, and otherwise the residentd on the PATH.
Result<std::shared_ptr<Session>> StartServer(const SocketPath& socket, const std::string& program);

}  // namespace resident::client
