#include "server/service/part_copier.h"

#include <algorithm>
#include <ranges>

#include "server/service/damage.h"

namespace resident::server {
namespace {

// An eviction waits for at most one step of a copy to the host cache.
constexpr uint64_t kHostCacheStep = 256 << 20;

// Pinning a large part takes this long, and shows no progress.
constexpr std::chrono::seconds kPatienceWithCopies{60};

Failure NothingToCopy() { return Fail(kSourceNotFound, "no replica can be copied"); }

}  // namespace

Result<std::vector<Part>> PartCopier::Obtain(std::span<const Part> wanted) {
  is_holding_ = true;
  std::vector<Part> parts = replicas_.HoldParts(loading_, wanted);
  std::vector<size_t> missing;
  std::vector<uint64_t> sizes;
  for (size_t index = 0; index < parts.size(); ++index) {
    if (parts[index].buffer) continue;
    missing.push_back(index);
    sizes.push_back(wanted[index].size);
  }
  const auto is_gone = [&](size_t index) {
    return !replicas_.PeekPart(wanted[index].id, *placement_.device);
  };
  if (missing.empty() || std::ranges::any_of(missing, is_gone)) return parts;

  ASSIGN_OR_RETURN(auto allocations, service_.evictor.ReserveAndAllocateParts(placement_, sizes,
                                                                              &loading_, request_));
  for (auto [index, allocation] : std::views::zip(missing, allocations)) {
    const Part& source = wanted[index];
    RETURN_IF_ERROR(CopyPart(source, allocation));
    allocation.upload.reset();
    RETURN_IF_ERROR(allocation.memory->Seal());
    parts[index] = NewPart(allocation.memory, source.size, source.origin);
    replicas_.HoldNewPart(loading_, parts[index]);
  }
  return parts;
}

void PartCopier::Release() {
  if (std::exchange(is_holding_, false)) replicas_.HoldParts(loading_, {});
}

Result<Composition> PartCopier::CopyReplica(const LoadRequest& load) {
  const Content& content = *load.content;
  ReplicaRef source = ChooseSource(load);
  const std::string source_id = source ? source.View().id : "";

  // Replicas that have borrowed from an evicted one may have kept its canonical part.
  Composition copy{{{.origin = content.id(), .size = content.layout().size}}};
  if (source) {
    copy = *source.View().composition;
    for (Part& part : copy.parts) part.buffer = nullptr;
    replicas_.AwaitTurn(loading_, Cat(placement_.device->id().text, copy.parts.front().origin),
                        kPatienceWithCopies, request_.cancellation);
  } else if (load.arrangement && !load.arrangement->is_canonical()) {
    return NothingToCopy();
  }

  // A copy to the host cache may be one that nobody has asked for, so it blocks no eviction.
  if (placement_.device->is_host_cache()) source = {};
  ASSIGN_OR_RETURN(copy.parts, Obtain(copy.parts));
  if (std::ranges::contains(copy.parts, nullptr, &Part::buffer)) return NothingToCopy();
  RETURN_IF_ERROR(Check(load, copy, source_id));
  return copy;
}

// A retired replica passes its audience on only to a reader that needs its very arrangement.
ReplicaRef PartCopier::ChooseSource(const LoadRequest& load) const {
  ReplicaRef source = replicas_.FindSource(*load.content, placement_, load.arrangement);
  if (!source) return {};
  const ReplicaView found = source.View();
  const bool is_canonical = found.is_canonical();
  if (!IsDirectCopy(found.spec.placement, placement_) || !found.Fits(load.arrangement) ||
      (found.is_retired && !is_canonical && !load.arrangement)) {
    return {};
  }
  const bool may_share = placement_.can_share() && !(found.is_retired && is_canonical);
  replicas_.SetAudience(loading_, may_share ? found.spec.audience : "");
  return source;
}

Status PartCopier::CopyPart(const Part& source, Evictor::Allocation& allocation) {
  const DeviceBuffer& copy = *allocation.memory;
  for (uint64_t done = 0; done < copy.footprint(); done += kHostCacheStep) {
    RETURN_IF_ERROR(CheckNotCancelled(token_));
    const BufferPtr from = replicas_.PeekPart(source.id, *placement_.device);
    if (!from) return NothingToCopy();
    if (allocation.upload) {
      ASSIGN_OR_RETURN(hashes_,
                       allocation.upload->CopyFromHostCache(*from, source.size / kBlockSize));
      break;
    }
    const uint64_t end = std::min(from->footprint(), copy.footprint());
    if (done >= end) break;
    RETURN_IF_ERROR(from->CopyToHostCache(copy, done, std::min(kHostCacheStep, end - done)));
  }
  return {};
}

// Only a GPU hashes quickly, so a copy to the host cache is checked by its source. For a copy to a
// GPU, the fault may also lie with a part that was there already.
Status PartCopier::Check(const LoadRequest& load, const Composition& copy,
                         const std::string& source_id) {
  const bool checks_source = placement_.device->is_host_cache();
  BufferPtr memory =
      checks_source ? replicas_.Peek(source_id).value_or(ReplicaView()).memory : copy.Join();
  if (!memory) return NothingToCopy();
  const uint64_t size = load.content->layout().size;
  const bool has_hashes = copy.arrangement.is_canonical() && !hashes_.empty();
  ASSIGN_OR_RETURN(const Digest digest, has_hashes ? memory->CompleteDigest(hashes_, size, token_)
                                                   : memory->ComputeDigest(size, token_));
  if (load.content->ConfirmDigest(digest)) return {};
  memory = nullptr;
  if (checks_source || has_hashes) CondemnSource(service_, source_id);
  return Fail(kSourceChanged, "the replica is damaged");
}

}  // namespace resident::server
