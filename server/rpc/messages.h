// Between the contract's messages and the catalog's types. Requests are checked on the way in.
#pragma once

#include <optional>

#include "resident/v1/residency.pb.h"
#include "server/service/prefetch.h"
#include "server/service/read.h"
#include "server/service/register.h"
#include "server/service/tenant_service.h"
#include "server/service/verify.h"
#include "server/service/write_sessions.h"
#include "server/store/receipt_signer.h"

namespace resident::server {

// A thousand of them fit a reply. Clients drop trailers past 8 KiB, where a byte may take three.
inline constexpr size_t kMaxErrorSize = 2000;

Result<HandleKind> FromMessage(v1::HandleKind kind);
Result<RegisterCommand> FromMessage(const v1::RegisterRequest& request);
Result<AcquireCommand> FromMessage(const v1::AcquireRequest& request);
Result<PrefetchCommand> FromMessage(const v1::PrefetchRequest& request);
Hints FromMessage(const v1::Hints& hints);
std::vector<Tensor> FromMessage(const v1::AllocateRequest& request);
Result<SealCommand> FromMessage(const v1::SealRequest& request);
ReadCommand FromMessage(const v1::ReadRequest& request);

// Keeps sums of sizes from overflowing. No device has this much.
uint64_t Plausible(uint64_t bytes);

// Nothing for zero.
std::optional<Duration> FromMilliseconds(uint32_t milliseconds);

v1::Tensor ToMessage(const Tensor& tensor);
v1::Lease ToMessage(const Grant& grant, const ReceiptSigner& signer);
v1::Verdict ToMessage(const Verdict& verdict);

// As that catalog's tenant sees it.
v1::Dataset ToMessage(const Dataset& dataset, const TenantService& service);

}  // namespace resident::server
