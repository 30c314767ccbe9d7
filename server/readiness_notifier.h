#pragma once

#include <thread>

#include "server/config/configuration.h"

namespace resident::server {

// Waits until the server is first ready, and then tells the log and, under systemd, $NOTIFY_SOCKET.
std::jthread StartReadinessNotifier(const Configuration& configuration);

}  // namespace resident::server
