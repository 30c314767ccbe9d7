#pragma once

#include <stop_token>

#include "server/model/location.h"
#include "server/sources/folder.h"
#include "server/sources/prefixes.h"
#include "server/sources/roots.h"

namespace resident::server {

// Where sources may be. By default that is anywhere.
struct SourceAllowlist {
  Roots roots;
  Prefixes prefixes;
};

// After `stop`, whatever waits for the network fails soon, in the place's files too.
Result<Place> Locate(const Location& location, const SourceAllowlist& bounds,
                     const std::stop_token& stop);

}  // namespace resident::server
