#include "server/device/host_device.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <set>

#include "common/host_mapping.h"
#include "server/base/control_group.h"
#include "server/base/mutex.h"
#include "server/device/host_ordered_writer.h"

namespace resident::server {
namespace {

constexpr int kSeals = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW;

Result<std::string> IdentityOfFiles(const std::vector<Segment>& segments) {
  std::string files;
  for (const Segment& segment : segments) {
    struct stat status{};
    if (fstat(segment.descriptor.get(), &status) != 0) return SystemFailure("fstat");
    files += Cat(status.st_dev, ":", status.st_ino, ":", status.st_size, " ");
  }
  return Fingerprint(files);
}

// The segments that are still being written. The kernel counts a page as used only once it has been
// written, so the rest of them must be subtracted from its figure of free memory.
class UnsealedSegments {
 public:
  void Add(const Segment& segment) {
    const MutexLock lock(mutex_);
    segments_.insert(&segment);
  }

  void Remove(const Segment& segment) {
    const MutexLock lock(mutex_);
    segments_.erase(&segment);
  }

  uint64_t unwritten_bytes() const {
    const MutexLock lock(mutex_);
    uint64_t bytes = 0;
    for (const Segment* segment : segments_) {
      struct stat status{};
      fstat(segment->descriptor.get(), &status);
      bytes += segment->size - std::min<uint64_t>(segment->size, status.st_blocks * S_BLKSIZE);
    }
    return bytes;
  }

 private:
  mutable Mutex mutex_;
  std::set<const Segment*> segments_ GUARDED_BY(mutex_);
};

struct HostSegment final : DeviceSegment {
  HostSegment(Segment memfd, UnsealedSegments& unsealed) : unsealed(unsealed) {
    handle = std::move(memfd);
    unsealed.Add(handle);
  }
  ~HostSegment() override { unsealed.Remove(handle); }

  UnsealedSegments& unsealed;
};

std::optional<Capacity> CapacityOfMachine() {
  Capacity capacity;
  std::ifstream meminfo("/proc/meminfo");
  std::string key;
  for (uint64_t kib = 0; meminfo >> key >> kib;) {
    if (key == "MemTotal:") capacity.total = kib << 10;
    if (key == "MemAvailable:") return Capacity{capacity.total, kib << 10};
    meminfo.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return std::nullopt;
}

class HostUpload final : public Upload {
 public:
  HostUpload(Owned<std::byte*> mapping, uint64_t size)
      : mapping_(std::move(mapping)), size_(size) {}

  uint64_t size() const override { return size_; }

  Status Write(uint64_t offset, uint64_t size, const Fill& fill) override {
    // A hint, which saves a fault for each page: MADV_POPULATE_WRITE, of Linux 5.14.
    constexpr int kPopulateWrite = 23;
    madvise(mapping_.get() + offset, size, kPopulateWrite);
    return fill({mapping_.get() + offset, size});
  }

  Result<std::unique_ptr<OrderedWriter>> OpenOrderedWriter(uint64_t staging_size) override {
    return std::make_unique<HostOrderedWriter>(mapping_.get(), staging_size);
  }

 private:
  Owned<std::byte*> mapping_;
  uint64_t size_;  // A memfd starts as zeros, so the padding needs no writing.
};

class HostBuffer final : public DeviceBuffer {
 public:
  HostBuffer(Segments segments, std::string identity, uint64_t size)
      : DeviceBuffer(std::move(segments), std::move(identity)), size_(size) {}

  Result<std::unique_ptr<Upload>> OpenUpload() const override {
    ASSIGN_OR_RETURN(Owned<std::byte*> mapping, Map(/*writable=*/true));
    return std::make_unique<HostUpload>(std::move(mapping), size_);
  }

  Status Restrict() const override {
    constexpr int kFutureWrite = 0x10;  // F_SEAL_FUTURE_WRITE, of Linux 5.1.
    for (const auto& segment : segments()) {
      if (fcntl(segment->handle.descriptor.get(), F_ADD_SEALS,
                kFutureWrite | F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
        return SystemFailure("seal");
      }
    }
    return {};
  }

  Status Seal() const override {
    for (const auto& segment : segments()) {
      if (fcntl(segment->handle.descriptor.get(), F_ADD_SEALS, kSeals) != 0) {
        if (errno != EBUSY) return SystemFailure("seal");
        return Fail(kReplicaInUse, "the memory is still mapped for writing. Unmap it first.");
      }
      static_cast<HostSegment&>(*segment).unsealed.Remove(segment->handle);
    }
    return {};
  }

  Result<Reader> OpenReader() const override {
    ASSIGN_OR_RETURN(Owned<std::byte*> mapping, Map(/*writable=*/false));
    return [mapping = std::move(mapping)](uint64_t offset, std::span<std::byte> bytes) {
      std::copy_n(mapping.get() + offset, bytes.size(), bytes.data());
      return Status();
    };
  }

 private:
  Result<Owned<std::byte*>> Map(bool writable) const {
    return MapHostSegments(DescriptorsOf(segments()), writable);
  }

  const uint64_t size_;
};

class HostDevice final : public Device {
 public:
  explicit HostDevice(uint64_t max_segment_size) : max_segment_size_(max_segment_size) {}

  const DeviceId& id() const override { return id_; }
  const std::string& model() const override { return model_; }
  bool has_context() const override { return false; }
  Overhead overhead() const override { return {static_cast<uint64_t>(getpagesize())}; }

  std::optional<Capacity> capacity() const override {
    return CapacityOfMachine().transform([this](Capacity capacity) {
      if (const auto group = group_.memory()) {
        capacity = {std::min(capacity.total, group->limit),
                    std::min(capacity.free, group->available)};
      }
      capacity.free -= std::min(capacity.free, unsealed_.unwritten_bytes());
      return capacity;
    });
  }

  Result<std::unique_ptr<DeviceBuffer>> Allocate(uint64_t size, HandleKind /*kind*/) override {
    std::vector<Segment> segments;
    for (const uint64_t part : SegmentSizes(size, getpagesize(), max_segment_size_)) {
      Fd memfd(memfd_create("resident", MFD_CLOEXEC | MFD_ALLOW_SEALING));
      if (!memfd || ftruncate(memfd.get(), static_cast<off_t>(part)) != 0) {
        return SystemFailure("memfd_create");
      }
      segments.push_back({.size = part, .descriptor = std::move(memfd)});
    }
    return MakeBuffer(size, std::move(segments));
  }

  Result<std::unique_ptr<DeviceBuffer>> Adopt(uint64_t size,
                                              std::vector<Segment> segments) override {
    for (const Segment& segment : segments) {
      const int seals = fcntl(segment.descriptor.get(), F_GET_SEALS);
      if (seals < 0 || (seals & kSeals) != kSeals)
        return Fail(kInvalidArgument, "it is not sealed");
    }
    ASSIGN_OR_RETURN(std::unique_ptr<DeviceBuffer> memory, MakeBuffer(size, std::move(segments)));
    RETURN_IF_ERROR(memory->Seal());
    return memory;
  }

 private:
  Result<std::unique_ptr<DeviceBuffer>> MakeBuffer(uint64_t size, std::vector<Segment> segments) {
    ASSIGN_OR_RETURN(std::string identity, IdentityOfFiles(segments));
    DeviceBuffer::Segments owned;
    for (Segment& segment : segments) {
      owned.push_back(std::make_shared<HostSegment>(std::move(segment), unsealed_));
    }
    return std::make_unique<HostBuffer>(std::move(owned), std::move(identity), size);
  }

  const DeviceId id_ = HostId();
  const std::string model_ = "host memory";
  const uint64_t max_segment_size_;
  const ControlGroup group_;
  UnsealedSegments unsealed_;
};

}  // namespace

std::unique_ptr<Device> OpenHost(uint64_t max_segment_size) {
  return std::make_unique<HostDevice>(max_segment_size);
}

}  // namespace resident::server
