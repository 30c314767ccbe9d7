// Datasets that clients write. An Acquire with a key, or to publish, gives one client the loader
// role: a lease on a replica that counts as loading and has no name yet. Whatever ends the lease
// ends the role and frees the memory. Allocate gives the replica memory, and Seal its name.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/service/acquire.h"

namespace resident::server {

// The name under which clients build `name` and `key` in that place. Two builders need not write
// the same bytes, so each place has its own dataset. Null stands for durable data, which has one.
std::string BuiltName(const std::string& name, const std::string& key, const Placement* placement);

// Gives the caller what an earlier loader built, here or on another node, or else the loader role.
Result<Grant> AcquireToWrite(TenantService& service, const AcquireCommand& command,
                             RequestState& request);

Result<Grant> Allocate(TenantService& service, const LeaseId& id, std::vector<Tensor> tensors,
                       const CancellationToken& token = {});

// As SealRequest.
struct SealCommand {
  std::map<std::string, std::string> metadata;
  std::optional<std::string> digest;
};

struct Sealed {
  Grant grant;
  bool dropped_durable_copy = false;  // The name's previous version was durable, and this is not.
};

Result<Sealed> Seal(TenantService& service, const LeaseId& id, const SealCommand& command = {});

}  // namespace resident::server
