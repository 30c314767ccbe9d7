#pragma once

#include <string>

#include "client/cli/server.h"

namespace resident::cli {

// Describes a dataset. For a builder's plain name with several entries, it compares those.
Status Show(Server& server, const std::string& name, bool json);

}  // namespace resident::cli
