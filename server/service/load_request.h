#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/base/cancellation.h"
#include "server/loader/opened_source.h"
#include "server/model/arrangement.h"
#include "server/registry/dataset.h"

namespace resident::server {

// Which replica a request wants, and what is known of where its bytes are. It refers to nothing of
// the caller's, so a load can outlive its call.
struct LoadRequest {
  std::string name;
  ContentPtr content;
  Placement placement;
  WantedArrangement arrangement = Arrangement();

  // Ends the load at any step. The caller's own token ends only the waits before the first byte is
  // copied, so a load that is under way goes on when its callers leave.
  CancellationSource cancellation;

  // At most one of the next three says where the bytes come from, if not from another replica.
  DatasetPtr dataset;      // The stored registration of the name.
  OpenedSourcePtr opened;  // Files that the caller has just opened, under `cancellation`.
  struct Built {
    std::string name;
    std::string key;
  };
  std::optional<Built> built;  // What a client has built on another node.

  bool is_unattended = false;  // No client has asked for the load, so an Evict may end it.

  // The caller wants the replica as soon as it has memory, with these tensors loaded first.
  std::optional<std::vector<std::string>> early;
};

}  // namespace resident::server
