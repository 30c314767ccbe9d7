// Opens a source's files and reads their headers, within what the tenant may read.
#pragma once

#include "server/service/tenant_service.h"

namespace resident::server {

// Cancelling `reads` ends this call, and all later reads of the result. If the source is a URL,
// cancelling `caller` during this call cancels `reads` too, because a server may never answer or
// never stop.
Result<OpenedSourcePtr> OpenSource(const TenantService& service, const Source& source,
                                   const CancellationToken& caller,
                                   const CancellationSource& reads);

// The same for the files or the durable copy of a dataset's current version. Fails with
// SOURCE_CHANGED if the headers or the files' identities show that they hold something else now.
Result<OpenedSourcePtr> OpenOrigin(const TenantService& service, const Dataset& dataset,
                                   const CancellationToken& caller,
                                   const CancellationSource& reads);

// Checks that the tenant may name a source, and that this one opens.
Status CheckSource(const TenantService& service, const Source& source,
                   const CancellationToken& caller);

}  // namespace resident::server
