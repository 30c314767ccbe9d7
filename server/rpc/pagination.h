// Splits lists into pages that fit the 4 MiB that a gRPC client accepts by default.
#pragma once

#include "resident/v1/residency.pb.h"
#include "server/service/tenant_service.h"
#include "server/store/receipt_signer.h"

namespace resident::server {

v1::ListDatasetsResponse ListDatasets(TenantService& service,
                                      const v1::ListDatasetsRequest& request);

Result<v1::ListTensorsResponse> ListTensors(TenantService& service,
                                            const v1::ListTensorsRequest& request);

// Returns the lease, its segments, and the first page of its tensors. That page is left empty if
// the request has a lease_id, or if the response would otherwise be larger than `limit` bytes.
v1::AcquireResponse ToAcquireResponse(const Grant& grant, const ReceiptSigner& signer,
                                      const std::string& handle_socket,
                                      const v1::AcquireRequest& request = {},
                                      size_t limit = SIZE_MAX);

}  // namespace resident::server
