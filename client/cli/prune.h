#pragma once

#include <string>
#include <vector>

#include "client/cli/server.h"

namespace resident::cli {

struct PruneOptions {
  std::vector<std::string> patterns;  // Names, plain names or shell patterns. Empty means all.
  std::string idle = "0";             // The least time without use, as typed.
  bool dry_run = false;
  bool yes = false;  // Durable entries are removed without a question.
};

// Removes the cache entries that nothing uses: the datasets that have automatic names.
Status Prune(Server& server, const PruneOptions& options);

}  // namespace resident::cli
