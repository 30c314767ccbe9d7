#pragma once

#include <span>

#include "common/gpu.h"
#include "shim/launch_gate.h"
#include "shim/transfers.h"

namespace resident::shim {

// The virtual addresses that the program was given, and the memory that is mapped at them. Nothing
// may be using the addresses while the mapping changes.
class AddressRange {
 public:
  static Result<AddressRange> Reserve(const Gpu& gpu, CUcontext context, uint64_t size,
                                      const LaunchGate& gate);

  CUdeviceptr start() const { return range_.get(); }
  bool is_unmapped() const { return !mapping_.get(); }

  void Unmap() { mapping_ = {}; }
  Status Map(std::span<const Gpu::Segment> segments, bool writable);
  Status SetWritable(bool writable);

  // Maps new private memory, after copying the `kept` extents from the current memory into it.
  Status MapPrivate(Transfers& transfers, std::span<const Extent> kept);

  void GrantPeerAccess() const;

 private:
  AddressRange(const Gpu& gpu, CUcontext context, const LaunchGate& gate)
      : gpu_(gpu), context_(context), gate_(gate) {}

  const Gpu& gpu_;
  CUcontext context_;
  const LaunchGate& gate_;
  uint64_t size_ = 0;
  bool writable_ = false;
  Owned<CUdeviceptr> range_;
  Owned<CUdeviceptr> mapping_;
};

}  // namespace resident::shim
