#pragma once

#include <stop_token>

#include "server/sources/folder.h"
#include "server/sources/location.h"

namespace resident::server {

// After `stop`, whatever waits for the network fails soon, in the place's files too.
Result<Place> Locate(const Location& location, const std::stop_token& stop);

}  // namespace resident::server
