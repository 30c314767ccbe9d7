// Between the contract's messages and the catalog's types. Requests are checked on the way in.
#pragma once

#include <optional>

#include "resident/v1/residency.pb.h"
#include "server/catalog/catalog.h"
#include "server/catalog/read.h"
#include "server/config/configuration.h"

namespace resident::server {

Result<HandleKind> FromMessage(v1::HandleKind kind);
Result<RegisterCommand> FromMessage(const v1::RegisterRequest& request);
Result<AcquireCommand> FromMessage(const v1::AcquireRequest& request);
Result<AcquireCommand> FromMessage(const v1::PrefetchRequest& request);
Hints FromMessage(const v1::Hints& hints);
std::vector<Tensor> FromMessage(const v1::AllocateRequest& request);
Result<Drafts::Finish> FromMessage(const v1::SealRequest& request);
ReadCommand FromMessage(const v1::ReadRequest& request);

// Keeps sums of sizes from overflowing. No device has this much.
uint64_t Plausible(uint64_t bytes);

// Nothing for zero.
std::optional<Duration> FromMilliseconds(uint32_t milliseconds);

v1::Tensor ToMessage(const Tensor& tensor);
v1::Lease ToMessage(const Grant& grant);
v1::Dataset ToMessage(const Dataset& dataset, const Replicas& replicas);
v1::GetStatusResponse ToMessage(const Catalog& catalog, const Configuration::Standing& standing);

}  // namespace resident::server
