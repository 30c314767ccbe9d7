// Lists, in pages that a stock client with its 4 MiB limit can receive.
#pragma once

#include "resident/v1/residency.pb.h"
#include "server/catalog/catalog.h"

namespace resident::server {

v1::ListDatasetsResponse ListDatasets(Catalog& catalog, const v1::ListDatasetsRequest& request);

Result<v1::ListTensorsResponse> ListTensors(Catalog& catalog,
                                            const v1::ListTensorsRequest& request);

// The lease, its segments, and the first page of its tensors. That page is left empty if the
// response would otherwise be larger than `limit` bytes.
v1::AcquireResponse ToAcquireResponse(const Grant& grant, const ReceiptSigner& notary,
                                      const std::string& handle_socket, bool with_digest,
                                      size_t limit = SIZE_MAX);

}  // namespace resident::server
