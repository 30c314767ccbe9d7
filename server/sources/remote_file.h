#pragma once

#include <memory>
#include <string>

#include "server/sources/file.h"
#include "server/sources/http_origin.h"

namespace resident::server {

// `path` names the file in messages. `immutable` says that the URL names a commit.
Result<FilePtr> OpenRemoteFile(std::shared_ptr<HttpOrigin> origin, std::string path,
                               std::string url, bool immutable = false);

}  // namespace resident::server
