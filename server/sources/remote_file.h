#pragma once

#include <memory>
#include <string>

#include "server/sources/file.h"
#include "server/sources/http_origin.h"

namespace resident::server {

// `path` is what messages call it. An `immutable` URL is one that names a commit.
Result<FilePtr> OpenRemoteFile(std::shared_ptr<HttpOrigin> site, std::string path, std::string url,
                               bool immutable = false);

}  // namespace resident::server
