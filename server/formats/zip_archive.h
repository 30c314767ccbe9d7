#pragma once

#include <functional>
#include <string>

#include "server/sources/file.h"

namespace resident::server {

// Calls `visit` with the name and a view of each file in a zip archive, until that fails. A view's
// bytes are checked against their CRC.
Status VisitZipMembers(const FilePtr& archive,
                       const std::function<Status(const std::string&, FilePtr)>& visit);

}  // namespace resident::server
