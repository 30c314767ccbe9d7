#include "shim/address_range.h"

namespace resident::shim {

Result<AddressRange> AddressRange::Reserve(const Gpu& gpu, CUcontext context, uint64_t size,
                                           const LaunchGate& gate) {
  AddressRange range(gpu, context, gate);
  ASSIGN_OR_RETURN(const uint64_t granularity, gpu.Granularity());
  range.size_ = RoundUp(size, granularity);
  ASSIGN_OR_RETURN(range.range_, gpu.Reserve(range.size_));
  return range;
}

Status AddressRange::Map(std::span<const Gpu::Segment> segments, bool writable) {
  Unmap();
  ASSIGN_OR_RETURN(mapping_, gpu_.MapAt(start(), segments, writable));
  writable_ = writable;
  GrantPeerAccess();
  return {};
}

Status AddressRange::SetWritable(bool writable) {
  RETURN_IF_ERROR(gpu_.SetAccess(start(), size_, writable));
  writable_ = writable;
  GrantPeerAccess();
  return {};
}

Status AddressRange::MapPrivate(Transfers& transfers, std::span<const Extent> kept) {
  ASSIGN_OR_RETURN(const Gpu::Segment memory, gpu_.Create(size_, /*exportable=*/false));
  if (!kept.empty()) {
    ASSIGN_OR_RETURN(const Owned<CUdeviceptr> window, gpu_.Map({&memory, 1}, /*writable=*/true));
    RETURN_IF_ERROR(transfers.Copy(window.get(), start(), kept));
  }
  return Map({&memory, 1}, /*writable=*/true);
}

// Errors are ignored because there is no remedy: a peer without access faults if it uses the
// memory.
void AddressRange::GrantPeerAccess() const {
  if (is_unmapped()) return;
  for (const LaunchGate::Peer& peer : gate_.PeersOf(context_)) {
    std::ignore = peer.gpu->SetAccess(start(), size_, writable_);
  }
}

}  // namespace resident::shim
