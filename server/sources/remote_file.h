#pragma once

#include <memory>
#include <string>

#include "server/sources/file.h"
#include "server/sources/http_origin.h"

namespace resident::server {

// `path` names the file in messages. A file on the Hub has a `resolution`, and its URL names a
// commit.
Result<FilePtr> OpenRemoteFile(std::shared_ptr<HttpOrigin> origin, std::string path,
                               std::string url, const HttpOrigin::Resolution* resolution = nullptr);

}  // namespace resident::server
