#include "server/catalog/verify.h"

#include "server/catalog/read.h"

namespace resident::server {
namespace {

Result<Digest> DigestOf(const Memory& memory, uint64_t size, const Patience& patience) {
  Digest digest;
  Hasher hasher;
  RETURN_IF_ERROR(memory.Read(0, size, [&](std::span<const std::byte> block) {
    hasher.Add(block);
    digest.push_back(hasher.Finish());
    return Check(patience);
  }));
  return digest;
}

void Compare(const Digest& found, const Content& content, Verdict& verdict) {
  const Digest* expected = content.digest();
  for (size_t block = 0; block < found.size(); ++block) {
    const uint64_t size = std::min(kBlockSize, content.layout().size - (block * kBlockSize));
    if (!expected || expected->at(block) == Hash()) {
      verdict.unchecked_bytes += size;
    } else if (expected->at(block) != found[block]) {
      if (verdict.damaged_bytes == 0) verdict.first_damaged_offset = block * kBlockSize;
      verdict.damaged_bytes += size;
      verdict.replica.damaged = true;
    }
  }
}

// Holds a lease meanwhile, so a damaged replica that has no reader is freed on return.
Status Examine(Catalog& catalog, const std::shared_ptr<const Version>& version, Verdict& verdict,
               const Patience& patience) {
  Replicas& replicas = catalog.replicas();
  MetadataStore& store = catalog.HomeOf(version->name).store();
  Content& content = *version->content;
  const Replicas::Lifeline lifeline = replicas.OpenLifeline(catalog.tenant().name);
  ASSIGN_OR_RETURN(const Grant grant,
                   replicas.Join(verdict.replica.id, version, ServersTerms(lifeline)));
  ASSIGN_OR_RETURN(const Replicas::Leased leased, replicas.Find(grant.id));
  ASSIGN_OR_RETURN(const Digest found, DigestOf(*leased.memory, content.layout().size, patience));
  Compare(found, content, verdict);
  if (verdict.replica.damaged) {
    replicas.Condemn(verdict.replica.id);
    return store.MarkDamaged(verdict.replica.id);
  }
  content.Confirm(found);
  return store.PutDigest(content);
}

}  // namespace

Result<std::vector<Verdict>> Verify(Catalog& catalog, const VerifyCommand& command,
                                    const Patience& patience) {
  ASSIGN_OR_RETURN(const auto dataset, catalog.Find(command.name));
  ASSIGN_OR_RETURN(const auto version, dataset->VersionNumbered(command.version));
  ASSIGN_OR_RETURN(const Device* only,
                   command.device.text.empty() ? nullptr : catalog.devices().Find(command.device));
  std::vector<Verdict> verdicts;
  for (const ReplicaReport& replica :
       catalog.replicas().Report(*version->content, catalog.tenant().name)) {
    const auto& [device, kind, cache_bytes] = replica.placement;
    if (cache_bytes || (only && device != only)) continue;
    Verdict verdict{replica, version->number};
    const Status examined = Examine(catalog, version, verdict, patience);
    if (!examined && examined.error().Is(kReplicaAbsent)) continue;  // It is loading, or has gone.
    RETURN_IF_ERROR(examined);
    if (verdict.replica.damaged) {
      const auto reloaded = catalog.Prefetch({.name = command.name,
                                              .version = version->number,
                                              .device = device->id(),
                                              .kind = kind,
                                              .local = true},
                                             patience);
      if (!reloaded) verdict.reload_error = reloaded.error();
    }
    verdicts.push_back(std::move(verdict));
  }
  return verdicts;
}

}  // namespace resident::server
