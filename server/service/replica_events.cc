#include "server/service/replica_events.h"

namespace resident::server {
namespace {

// The fastest cache that has the data of a freed replica, or "". An Evict call clears the caches,
// except for a copy in the host cache that a suspended reader holds.
std::string CacheThatHas(TenantService& owner, const Content& content, const ReplicaEvent& freed) {
  using enum ReplicaEvent::Kind;
  if (freed.kind != kIdle && freed.kind != kReclaimed && freed.kind != kEvicted) return "";
  Device* const host_cache = owner.node.devices.host_cache();
  if (host_cache && owner.node.replicas.Has(content, {host_cache, HandleKind::kCudaVmm})) {
    return host_cache->id().text;
  }
  return freed.kind != kEvicted && owner.blobs.cache().Contains(content.id()) ? "disk-cache" : "";
}

}  // namespace

void RecordReplicaEvent(TenantService& owner, const ReplicaEvent& event) {
  using enum Event::Kind;
  Event record{kEvicted, event.owner, event.name, event.device, event.size};
  if (event.ends_a_load() || event.kind == ReplicaEvent::Kind::kAdopted) {
    record.kind = event.kind == ReplicaEvent::Kind::kLoaded ? kLoaded
                  : event.ends_a_load()                     ? kLoadFailed
                                                            : kAdopted;
    record.requester = {.tenant = event.owner, .reader = event.loaded_for};
    record.error = event.kind == ReplicaEvent::Kind::kAbandoned
                       ? "its loader or its callers left"
                       : Printable(event.error, /*limit=*/512);
    return owner.node.events.Add(std::move(record));
  }

  record.cause = Name(event.kind);
  record.requester = event.displaced_by.value_or(Requester());
  const std::vector<DatasetPtr> named = owner.registry.FindByContent(event.content_id);
  if (named.empty()) return owner.node.events.Add(std::move(record));
  record.cache = CacheThatHas(owner, *named.front()->version->content, event);
  if (!record.cache.empty()) record.kind = kDemoted;
  for (const DatasetPtr& dataset : named) {
    record.dataset = dataset->version->name;
    owner.node.events.Add(record);
  }
}

}  // namespace resident::server
