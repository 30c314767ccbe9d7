// A paged dataset's replica is a cache, which a Pager fills with the pages that readers ask for.
#pragma once

#include "server/paging/pager.h"
#include "server/service/load_request.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// The size of the cache that a paged Acquire of the dataset gets. `wanted` is zero if the request
// gave none. Fails if the dataset cannot be paged.
Result<uint64_t> CacheBytesFor(const Dataset& dataset, uint64_t wanted);

// Marks the version's cache in that place as damaged if its pager has failed or its files have
// changed, so that the next reader gets a new one.
void RetireStaleCache(TenantService& service, const Dataset& dataset, const Version& version,
                      const Placement& placement);

// Allocates the cache of a replica that is loading, and starts its pager.
Status StartPagedCache(TenantService& service, const LoadRequest& load, const ReplicaRef& replica,
                       RequestState& request);

// The pager of a replica that is a cache. The result keeps the cache's memory.
std::shared_ptr<Pager> PagerOf(const ReplicaView& replica);

// Whether a paged reader can have a whole replica in that place, without a wait for the host cache.
bool CanSpillInsteadOfPaging(TenantService& service, const Content& content,
                             const Placement& spilled);

}  // namespace resident::server
