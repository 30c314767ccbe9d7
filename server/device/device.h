// Device memory, as the rest of the server sees it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/device_id.h"
#include "common/digest.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/handle_kind.h"
#include "server/base/cancellation.h"
#include "server/base/quota.h"
#include "server/device/ordered_writer.h"

namespace resident::server {

// What a client needs to map one allocation. It has whichever of the two handles its kind uses.
struct Segment {
  uint64_t size = 0;
  Fd descriptor;
  std::string ipc_handle;
};

// A segment's share of a memory budget, which ends when this is destroyed.
class SegmentCharge {
 public:
  virtual ~SegmentCharge() = default;

  // The segment is about to be freed, so nothing else need be evicted for its bytes. It only
  // updates the budget's sums, and may be called with ReplicaTable's mutex held.
  virtual void BeginFreeing() = 0;
};

// One allocation on a device. Its memory is freed with its last reference, unless a client has it
// mapped. Each device derives its own.
struct DeviceSegment {
  virtual ~DeviceSegment() = default;

  std::unique_ptr<SegmentCharge> charge;  // It is declared first, so that it outlasts the memory.
  Segment handle;
};

class DeviceBuffer;

// The server's write access to a DeviceBuffer, which must outlive it. Thread-safe.
class Upload {
 public:
  using Fill = std::function<Status(std::span<std::byte>)>;

  virtual ~Upload() = default;

  // The number of bytes to write: those that were asked for, and any padding.
  virtual uint64_t size() const = 0;

  // Calls `fill` to write at most one block, and starts copying that to the device.
  virtual Status Write(uint64_t offset, uint64_t size, const Fill& fill) = 0;

  // Waits until all that was written before has arrived. Drain comes after the last write.
  virtual Status Flush() { return {}; }
  virtual Status Drain() { return {}; }

  // Whether the device can hash its own blocks, which spares the processor.
  virtual bool CanHash() { return false; }

  // Hashes `count` whole blocks that have arrived, from the block `first`. It requires CanHash.
  virtual Result<Digest> HashBlocks(uint64_t /*first*/, uint64_t /*count*/) { return {}; }

  // Has a GPU copy a buffer of the same size from the host cache, and waits for that. Returns the
  // hashes of as many of the copy's first `blocks` blocks as the GPU can compute.
  virtual Result<Digest> CopyFromHostCache(const DeviceBuffer& /*cached*/, uint64_t /*blocks*/) {
    return Fail(kInvalidArgument, "only a GPU copies from the host cache");
  }

  // The writer must not outlive the upload.
  virtual Result<std::unique_ptr<OrderedWriter>> OpenOrderedWriter(uint64_t /*staging_size*/) {
    return Fail(kInvalidArgument, "this memory cannot be changed in place");
  }
};

// A replica's memory: segments of any sizes, which are mapped one after the other. The server fills
// it through an Upload, or a client through its segments, and then it is sealed. Thread-safe.
class DeviceBuffer {
 public:
  using Segments = std::vector<std::shared_ptr<DeviceSegment>>;
  using Sink = std::function<Status(std::span<const std::byte>)>;

  // Fills a span with the bytes at an offset. Thread-safe.
  using Reader = std::move_only_function<Status(uint64_t, std::span<std::byte>) const>;

  // Tells whether the bytes at an offset equal a span of at most one block. Thread-safe.
  using Comparer =
      std::move_only_function<Result<bool>(uint64_t, std::span<const std::byte>) const>;

  explicit DeviceBuffer(Segments segments, std::string identity = "")
      : segments_(std::move(segments)), identity_(std::move(identity)) {}
  virtual ~DeviceBuffer() = default;

  const Segments& segments() const { return segments_; }

  // The sum of the segments' sizes.
  uint64_t footprint() const;

  // A text that is equal for the same memory in any process. It is empty if the device cannot tell.
  const std::string& identity() const { return identity_; }

  // Tells the segments' charges that they are about to be freed.
  void BeginFreeing() const;

  // The result is null in the host cache.
  virtual Result<std::unique_ptr<Upload>> OpenUpload() const = 0;

  // Copies a range of a GPU's buffer to the same range of one in the host cache.
  virtual Status CopyToHostCache(const DeviceBuffer& /*cached*/, uint64_t /*offset*/,
                                 uint64_t /*size*/) const {
    return Fail(kInvalidArgument, "only a GPU copies to the host cache");
  }

  // Returns a buffer with a GPU's VMM segments, and behind them those of one in the host cache.
  virtual Result<std::unique_ptr<DeviceBuffer>> FollowedBy(const DeviceBuffer& /*tail*/) const {
    return Fail(kInvalidArgument, "only memory on a GPU can spill");
  }

  // Forbids new writers, where the device can. An Upload that is open goes on.
  virtual Status Restrict() const { return {}; }

  // Forbids writing from now on, where the device can. Every writer must have unmapped it.
  virtual Status Seal() const = 0;

  // The buffer must outlive the reader. A GPU's reader keeps the server's context in use.
  virtual Result<Reader> OpenReader() const = 0;

  // The same holds for a comparer.
  virtual Result<Comparer> OpenComparer() const;

  // Passes a range to `sink` a block at a time, until that fails. Only the last piece is shorter.
  Status Read(uint64_t offset, uint64_t size, const Sink& sink) const;

  // The digest of the first `size` bytes, as they are now.
  Result<Digest> ComputeDigest(uint64_t size, const CancellationToken& token) const {
    return CompleteDigest(HashOnDevice(0, size / kBlockSize), size, token);
  }

  // The same, given some of the hashes. The processor hashes the blocks whose hash is missing.
  Result<Digest> CompleteDigest(Digest digest, uint64_t size, const CancellationToken& token) const;

  // The hashes of `count` blocks from `offset`, or of those that the device can compute by itself.
  virtual Digest HashOnDevice(uint64_t /*offset*/, uint64_t /*count*/) const { return {}; }

 private:
  const Segments segments_;
  const std::string identity_;
};

using BufferPtr = std::shared_ptr<const DeviceBuffer>;

struct Capacity {
  uint64_t total = 0;
  uint64_t free = 0;
};

// What a device takes beyond the bytes that are asked for.
struct Overhead {
  uint64_t granularity = 1;  // Allocations are multiples of it.
  uint64_t slack = 0;        // An allocation may fail although this much more is free.
  uint64_t context = 0;      // About the size of the CUDA context that an Upload needs.
};

// A GPU, the host or the host cache. It must outlive its memory. Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceId& id() const = 0;
  virtual const std::string& model() const = 0;
  virtual bool has_context() const = 0;

  virtual Overhead overhead() const = 0;

  // Asks the system, which counts other processes too. Returns nothing if it gives no figure.
  virtual std::optional<Capacity> capacity() const = 0;

  // `kind` must be one that this device has. Only CUDA_IPC memory needs a context. The host
  // never refuses: its kernel kills a process once too much is written, so ask capacity() first.
  virtual Result<std::unique_ptr<DeviceBuffer>> Allocate(uint64_t size, HandleKind kind) = 0;

  // Takes over sealed memory of `size` bytes that an earlier server allocated. It needs no context,
  // and fails if the descriptors are not of such segments.
  virtual Result<std::unique_ptr<DeviceBuffer>> Adopt(uint64_t size,
                                                      std::vector<Segment> segments) = 0;

  // Counts one lease on the device's memory, for as long as the result lives. It does not block.
  virtual Quota::Charge CountLease() { return {}; }

  // What an allocation of `size` takes.
  uint64_t Footprint(uint64_t size) const;

  bool is_host() const { return id() == HostId(); }
  bool is_host_cache() const { return id() == HostCacheId(); }
};

std::vector<SegmentFd> DescriptorsOf(const DeviceBuffer::Segments& segments);

// Sizes of segments that hold `size` bytes: at least one, each a multiple of `granularity`, and
// none larger than `limit` rounded up to that.
std::vector<uint64_t> SegmentSizes(uint64_t size, uint64_t granularity, uint64_t limit);

}  // namespace resident::server
