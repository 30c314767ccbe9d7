// The host cache is pinned host memory, which a GPU copies to and from at the rate of its link. Its
// segments are exported, held and handed back as a GPU's are.
#pragma once

#include <map>
#include <memory>

#include "server/base/mutex.h"
#include "server/device/device.h"
#include "server/device/gpu_context.h"

namespace resident::server {

// It is filled only by DeviceBuffer::CopyToHostCache.
class HostCacheBuffer final : public DeviceBuffer {
 public:
  // Reads go through `gpu`.
  HostCacheBuffer(Segments segments, const Gpu& gpu, GpuContext& context)
      : DeviceBuffer(std::move(segments)), gpu_(gpu), context_(context) {}

  // The memory's address for a GPU. Mapping it takes nearly half as long as copying it, so the
  // mapping lasts as long as the buffer.
  Result<CUdeviceptr> AddressFor(const Gpu& gpu) const;

  Result<std::unique_ptr<Upload>> OpenUpload() const override { return nullptr; }
  Status Seal() const override { return {}; }
  Result<Reader> OpenReader() const override;

 private:
  const Gpu& gpu_;
  GpuContext& context_;
  mutable Mutex mutex_;
  mutable std::map<const Gpu*, Owned<CUdeviceptr>> mappings_ GUARDED_BY(mutex_);
};

struct HostCacheOptions {
  const Device& host;  // It tells how much memory is free.
  uint64_t granularity;
  uint64_t max_segment_size;
  Quota leases;  // Counts the leases on the cache, which are those of suspended readers.
};

// `gpu`, its `context` and the host must outlive the result.
std::unique_ptr<Device> OpenHostCache(const Gpu& gpu, GpuContext& context,
                                      const HostCacheOptions& options);

}  // namespace resident::server
