#pragma once

#include <functional>
#include <string>

#include "server/formats/header.h"

namespace resident::server {

// Calls `visit` with the name and a view of each file in a zip archive, until the first failure.
// A view checks its bytes against the member's CRC.
Status VisitZipMembers(const FilePtr& archive, HeaderBudget& budget,
                       const std::function<Status(const std::string&, FilePtr)>& visit);

}  // namespace resident::server
