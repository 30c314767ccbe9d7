#include "server/catalog/read.h"

#include <unistd.h>

#include <algorithm>

namespace resident::server {
namespace {

struct Range {
  uint64_t offset;
  uint64_t size;
};

Result<Range> RangeOf(const Version& version, const std::optional<std::string>& name) {
  const Layout& layout = version.content->layout();
  if (!name) return Range{0, layout.size};
  const auto tensor = std::ranges::find(layout.tensors, *name, &Tensor::name);
  if (tensor != layout.tensors.end()) return Range{tensor->offset, tensor->size};
  return Fail(kTensorNotFound, Quote(version.name), " has no tensor ", Quote(*name),
              ". `resident show` lists those that it has.");
}

}  // namespace

LeaseTerms ServersTerms(const Replicas::Lifeline& lifeline) {
  return {.lifeline = lifeline.get(),
          .reader = {.pid = static_cast<uint32_t>(getpid()), .program = "residentd"},
          .tenant = lifeline.get().tenant};
}

Status ReadBytes(Catalog& catalog, const ReadCommand& command, const Memory::Sink& sink,
                 const Patience& patience) {
  ASSIGN_OR_RETURN(const auto dataset, catalog.Resolve(command.name));
  ASSIGN_OR_RETURN(const auto version, dataset->VersionNumbered(command.version));
  RETURN_IF_ERROR(RangeOf(*version, command.tensor));  // Before any load.

  const Replicas::Lifeline lifeline = catalog.replicas().OpenLifeline(catalog.tenant().name);
  AcquireCommand acquire{.name = command.name,
                         .version = command.version,
                         .device = command.device,
                         .terms = ServersTerms(lifeline),
                         .local = true};
  for (const ReplicaReport& replica : catalog.replicas().Report(*version->content)) {
    const auto& [device, kind, cache_bytes] = replica.placement;
    if (cache_bytes) continue;
    if (!command.device.text.empty() && command.device != device->id()) continue;
    acquire.device = device->id();
    acquire.kind = kind;
    break;
  }
  ASSIGN_OR_RETURN(const Grant grant, catalog.Acquire(acquire, patience));
  ASSIGN_OR_RETURN(const Range range, RangeOf(*grant.version, command.tensor));
  ASSIGN_OR_RETURN(const Replicas::Leased leased, catalog.replicas().Find(grant.id));
  return leased.memory->Read(range.offset, range.size, sink);
}

}  // namespace resident::server
