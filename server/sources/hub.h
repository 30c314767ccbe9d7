// The Hugging Face Hub, and the cache that its own client keeps.
#pragma once

#include <stop_token>
#include <string>

#include "common/access.h"
#include "server/sources/folder.h"

namespace resident::server {

// `address` is what follows "hf://". A `commit` that is not empty replaces its revision.
Result<Place> LocateOnHub(const std::string& address, const std::string& commit,
                          const Access& access, const std::stop_token& stop);

}  // namespace resident::server
