#pragma once

#include <string>
#include <vector>

#include "client/cli/server.h"

namespace resident::cli {

// Succeeds if a server answers and is ready or, given `names`, has those datasets in their declared
// state. With `wait`, polls until then and prints each new cause of the delay. Never starts a
// server.
Status Ready(Server& server, const std::vector<std::string>& names, bool wait);

// Returns why the dataset is not in its declared state: an error, or the progress of its load.
std::string Describe(const v1::PendingDataset& pending, const v1::GetStatusResponse& status);

}  // namespace resident::cli
