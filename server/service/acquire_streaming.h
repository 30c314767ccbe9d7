// AcquireEarly and AcquirePaged: an Acquire whose lease comes with a board. See streaming.proto.
#pragma once

#include "server/service/acquire.h"
#include "server/store/receipt_signer.h"

namespace resident::server {

struct StreamingGrant {
  Grant grant;
  Ticket board;               // Its text is empty if a paged reader got a whole replica.
  BlockOrder order;           // For an early reader, the order in which the blocks arrive.
  uint64_t table_offset = 0;  // For a paged reader, where the page table is in the cache.
};

// The command's query must be early or paged. The board gives an early reader its receipt.
Result<StreamingGrant> AcquireStreaming(TenantService& service, const ReceiptSigner& signer,
                                        const AcquireCommand& command,
                                        const CancellationToken& token);

}  // namespace resident::server
