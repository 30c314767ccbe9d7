// A loader's calls. Allocate gives its replica memory, and Seal gives the replica its name.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/service/tenant_service.h"

namespace resident::server {

struct Draft {
  KeyedMutex::Guard role;
  DatasetOptions options;
  Hints hints;  // They apply to Allocate.
  Bid bid;
  Provenance provenance;  // Seal adds the labels.
};

// As in AllocateRequest.
struct Base {
  std::string lease;
  std::set<std::string> unchanged;
};

Result<Grant> Allocate(TenantService& service, const LeaseId& id, std::vector<Tensor> tensors,
                       const Base& base = {}, const CancellationToken& token = {});

// As AllocateResponse.sample_offsets.
std::vector<uint64_t> SampleOffsetsOf(const Grant& allocated);

// As SealRequest.
struct SealCommand {
  std::map<std::string, std::string> metadata;
  std::optional<std::string> digest;
  std::string samples;
  std::map<std::string, std::string> labels;
};

struct Sealed {
  Grant grant;                        // It has segments if they replace those from Allocate.
  bool dropped_durable_copy = false;  // The name's previous version was durable, and this is not.
};

Result<Sealed> Seal(TenantService& service, const LeaseId& id, const SealCommand& command = {});

}  // namespace resident::server
