// Device memory, as the loader and the catalog see it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/device_id.h"
#include "common/digest.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/handle_kind.h"
#include "server/device/ordered_writer.h"

namespace resident::server {

// One allocation, with whichever of the two handles its kind has.
struct Segment {
  uint64_t size = 0;
  Fd descriptor;
  std::string ipc_handle;
};

// The server's write access to a Memory, which must outlive it. Thread-safe.
class Upload {
 public:
  using Fill = std::function<Status(std::span<std::byte>)>;

  virtual ~Upload() = default;

  // The bytes to write, which are those asked for and padding.
  virtual uint64_t size() const = 0;

  // Has `fill` write at most a block, and starts that on its way.
  virtual Status Write(uint64_t offset, uint64_t size, const Fill& fill) = 0;

  // Waits until all that was written before has arrived. Drain comes after the last write.
  virtual Status Flush() { return {}; }
  virtual Status Drain() { return {}; }

  // It must not outlive this.
  virtual Result<std::unique_ptr<OrderedWriter>> OpenOrderedWriter(uint64_t /*staging_size*/) {
    return Fail(kInvalidArgument, "this memory cannot be changed in place");
  }
};

// A replica's memory, which is freed with it unless a client has it mapped. The server fills it
// through an Upload, or a client through its segments, and then it is sealed. Thread-safe.
class Memory {
 public:
  using Sink = std::function<Status(std::span<const std::byte>)>;

  virtual ~Memory() = default;

  virtual std::span<const Segment> segments() const = 0;

  // The same for the same memory in any process. Empty where the device cannot tell.
  virtual std::string_view identity() const { return ""; }

  virtual Result<std::unique_ptr<Upload>> OpenUpload() const = 0;

  // Forbids new writers, where the device can. An Upload that is open goes on.
  virtual Status Restrict() const { return {}; }

  // Forbids writing from now on, where the device can. Every writer must have let go.
  virtual Status Seal() const = 0;

  // Passes a range to `sink` a block at a time, until that fails. From offset zero, only the last
  // piece is shorter.
  virtual Status Read(uint64_t offset, uint64_t size, const Sink& sink) const = 0;
};

struct Capacity {
  uint64_t total = 0;
  uint64_t free = 0;
};

// What a device takes beyond the bytes that are asked for.
struct Overhead {
  uint64_t granularity = 1;  // Allocations are multiples of it.
  uint64_t slack = 0;        // One may fail although this much more is free.
  uint64_t context = 0;      // An estimate of the server's, which an Upload needs.
};

// A GPU or the host. It must outlive its memory. Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceId& id() const = 0;
  virtual const std::string& model() const = 0;
  virtual bool has_context() const = 0;

  virtual Overhead overhead() const = 0;

  // Asks the system, which knows of other processes too. Nothing if it will not say.
  virtual std::optional<Capacity> capacity() const = 0;

  // `kind` must be one that this device has. Only CUDA_IPC memory needs a context. The host
  // never refuses: its kernel kills a process once too much is written, so ask capacity() first.
  virtual Result<std::unique_ptr<Memory>> Allocate(uint64_t size, HandleKind kind) = 0;

  // Takes over sealed memory of `size` bytes that an earlier server allocated. It needs no context,
  // and fails if the descriptors are not of such segments.
  virtual Result<std::unique_ptr<Memory>> Adopt(uint64_t size, std::vector<Segment> segments) = 0;

  // What an allocation of `size` takes.
  uint64_t Footprint(uint64_t size) const;

  bool is_host() const { return id() == HostId(); }
};

std::vector<SegmentFd> DescriptorsOf(std::span<const Segment> segments);

// Sizes of segments that hold `size` bytes: at least one, each a multiple of `granularity`, and
// none larger than `limit` rounded up to that.
std::vector<uint64_t> SegmentSizes(uint64_t size, uint64_t granularity, uint64_t limit);

}  // namespace resident::server
