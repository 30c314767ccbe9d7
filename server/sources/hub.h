// Sources on the Hugging Face Hub, or in the local cache that huggingface_hub keeps.
#pragma once

#include <string>

#include "server/sources/folder.h"
#include "server/sources/http_origin.h"
#include "server/sources/roots.h"

namespace resident::server {

// `address` is the text after "hf://". If `commit` is not empty, it overrides the revision. Like
// huggingface_hub, it falls back to the cache unless the Hub says that the revision or file is
// gone.
Result<Place> LocateOnHub(const std::string& address, const std::string& commit,
                          const FetchOptions& options, const Roots& roots);

}  // namespace resident::server
