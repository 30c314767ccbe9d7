// The Hugging Face Hub, and the cache that its own client keeps.
#pragma once

#include <string>

#include "server/sources/fetch_options.h"
#include "server/sources/folder.h"
#include "server/sources/roots.h"

namespace resident::server {

// `address` is what follows "hf://". A `commit` that is not empty replaces its revision.
Result<Place> LocateOnHub(const std::string& address, const std::string& commit,
                          const FetchOptions& route, const Roots& roots);

}  // namespace resident::server
