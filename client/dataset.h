#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "client/arena.h"
#include "client/client.h"
#include "client/contents.h"
#include "client/lease.h"
#include "client/mapping.h"
#include "resident.h"

namespace resident::client {

// What an early or a paged dataset has besides. It must outlive the dataset.
class Companion {
 public:
  virtual ~Companion() = default;

  // In place of the Acquire call. After a failure it may be asked again.
  virtual Result<const resident_v1_AcquireResponse*> Acquire(
      const std::shared_ptr<Session>& session, Arena& arena, resident_v1_AcquireRequest* request,
      Deadline deadline) = 0;

  virtual bool is_paged() const = 0;
  virtual bool is_inherited() const = 0;
  virtual Lease::Receipt receipt() const = 0;
};

// A lease, its memory, and the description of what is in it. Only a loader's calls change it, so
// for a reader it is thread-safe. Destroying it unmaps, and then releases.
class Dataset {
 public:
  static Result<std::unique_ptr<Dataset>> Acquire(Client& client, std::string_view source,
                                                  const resident_acquire_options& options,
                                                  Companion* companion = nullptr);

  ~Dataset();

  const resident_dataset_info& info() const { return info_; }
  const Contents& contents() const { return contents_; }
  const Target& target() const { return target_; }
  const std::byte* mapping() const { return mapping_.get(); }

  // The loader role, as in resident.h.
  Status Allocate(std::span<const resident_tensor> tensors);
  Status Write(uint64_t offset, const void* bytes, uint64_t size);
  Status ReportProgress(uint64_t bytes);
  Status Seal(std::span<const resident_metadata> metadata, std::string_view digest);

 private:
  Dataset(const Client& client, const resident_acquire_options& options, Companion* companion);

  static Result<std::unique_ptr<Dataset>> Try(Client& client, std::string_view source,
                                              const resident_acquire_options& options,
                                              Companion* companion, Deadline deadline);
  Status Open(const std::shared_ptr<Session>& session, std::string_view source,
              const resident_acquire_options& options, Deadline deadline);

  // `first` is the first segment's descriptor, if that needs no redeeming.
  Status Take(const resident_v1_AcquireResponse* response, std::optional<ProcessFd> first,
              Deadline deadline);
  Status Redeem(std::span<const resident_v1_Segment* const> segments,
                std::optional<ProcessFd> first, Deadline deadline);
  Status Map(std::span<const resident_v1_Segment* const> segments);
  Status KeepAcrossRestarts(const resident_v1_Lease* lease);
  void Describe(const resident_v1_Lease* lease);
  Result<std::string> CallAsLoader(std::string_view method, std::string_view request);
  Error ForLoader(const Error& error);

  bool is_loader() const { return info_.role == RESIDENT_ROLE_LOADER; }

  const std::string server_program_;
  Companion* const companion_;
  const bool unmapped_;
  const uint64_t call_timeout_ms_;
  const uint64_t generation_ = ProcessGeneration();
  std::shared_ptr<Lease> lease_;
  upb_StringView lease_id_{};
  bool protected_ = false;

  Target target_;
  std::vector<ProcessFd> descriptors_;  // These two are a loader's, until it seals.
  std::vector<SegmentFd> redeemed_;
  Owned<CUcontext> context_;  // That a loader writes in.
  Mapping mapping_;
  std::unique_ptr<std::vector<Gpu::Segment>> imported_;  // These two are in place of a mapping.
  std::vector<resident_segment> segments_;

  Arena arena_;  // What info_ points to.
  resident_dataset_info info_{.struct_size = sizeof info_};
  Contents contents_;
};

}  // namespace resident::client
