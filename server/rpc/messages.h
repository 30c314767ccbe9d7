// Converts between protobuf messages and the server's types. FromMessage also validates a request.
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

// The most bytes of an error message that a client is sent. A thousand such messages fit a reply.
// Clients drop trailers of more than 8 KiB, and a trailer may need three bytes to encode one.
inline constexpr size_t kMaxErrorSize = 2000;

Result<HandleKind> FromMessage(v1::HandleKind kind);
Result<RegisterCommand> FromMessage(const v1::RegisterRequest& request);
Result<AcquireCommand> FromMessage(const v1::AcquireRequest& request);
Result<PrefetchCommand> FromMessage(const v1::PrefetchRequest& request);
Hints FromMessage(const v1::Hints& hints);
std::vector<Tensor> FromMessage(const v1::AllocateRequest& request);
Result<SealCommand> FromMessage(const v1::SealRequest& request);
ReadCommand FromMessage(const v1::ReadRequest& request);

// Limits a size from a request to more than any device has, so that sums cannot overflow.
uint64_t ClampSize(uint64_t bytes);

// Returns nothing for zero, which means that the field is not set.
std::optional<Duration> FromMilliseconds(uint32_t milliseconds);

v1::Tensor ToMessage(const Tensor& tensor);
v1::Lease ToMessage(const Grant& grant, const ReceiptSigner& signer);
v1::Event ToMessage(const Event& event);
v1::Replica ToMessage(const ReplicaReport& report, uint64_t version);
v1::Verdict ToMessage(const Verdict& verdict);

// Describes the dataset as the tenant of `service` sees it.
v1::Dataset ToMessage(const Dataset& dataset, const TenantService& service);

}  // namespace resident::server
