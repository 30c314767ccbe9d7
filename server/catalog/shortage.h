#pragma once

#include <string>
#include <vector>

#include "server/catalog/replica.h"
#include "server/catalog/room.h"

namespace resident::server {

// "cannot `wish` on the device", with the cause, how much is free, who holds the rest, and what to
// do about it.
Failure Shortage(const std::string& wish, const Error& cause, const Device& device,
                 const Room::Account& account, std::vector<ReplicaReport> replicas,
                 const Demand& demand);

}  // namespace resident::server
