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
#include "client/suspension.h"
#include "resident.h"

namespace resident::client {

// The extra behaviour of an early or paged dataset. The hooks must outlive the dataset.
class StreamingHooks {
 public:
  virtual ~StreamingHooks() = default;

  // Replaces the Acquire call. It may be called again after a failure.
  virtual Result<const resident_v1_AcquireResponse*> Acquire(
      const std::shared_ptr<Session>& session, Arena& arena, resident_v1_AcquireRequest* request,
      Deadline deadline) = 0;

  virtual bool is_paged() const = 0;
  virtual bool is_inherited() const = 0;
  virtual Lease::Receipt receipt() const = 0;
};

// A lease, its mapped memory, and the description of its contents. Only a loader's calls, Suspend
// and Resume modify it, so it is otherwise thread-safe. The destructor unmaps the memory and then
// releases the lease.
class Dataset {
 public:
  static Result<std::unique_ptr<Dataset>> Acquire(Client& client, std::string_view source,
                                                  const resident_acquire_options& options,
                                                  StreamingHooks* hooks = nullptr);

  ~Dataset();

  const resident_dataset_info& info() const { return info_; }
  const Contents& contents() const { return contents_; }
  const Target& target() const { return target_; }
  const std::byte* mapping() const { return mapping_.get(); }

  // The methods of the loader role, which resident.h describes. dataset_loader.cc has them.
  Status Allocate(std::span<const resident_tensor> tensors, const Dataset* base = nullptr,
                  std::span<const char* const> unchanged = {});
  Result<bool> Compare(uint64_t offset, const void* bytes, uint64_t size) const;
  Status Write(uint64_t offset, const void* bytes, uint64_t size);
  Status ReportProgress(uint64_t bytes);
  Status Seal(std::span<const resident_metadata> metadata,
              std::span<const resident_metadata> labels, std::string_view digest);

  Status Suspend();
  Status Resume(const resident_resume_options& options);

 private:
  Dataset(const Client& client, const resident_acquire_options& options, StreamingHooks* hooks);

  static Result<std::unique_ptr<Dataset>> TryAcquire(Client& client, std::string_view source,
                                                     const resident_acquire_options& options,
                                                     StreamingHooks* hooks, Deadline deadline);
  Status Open(const std::shared_ptr<Session>& session, std::string_view source,
              const resident_acquire_options& options, Deadline deadline);

  // Maps and describes the dataset in `response`. `first` is the first segment's descriptor if it
  // came with the response, so that its ticket need not be redeemed.
  Status UseResponse(const resident_v1_AcquireResponse* response, std::optional<ProcessFd> first,
                     Deadline deadline);
  Status Map(std::span<const resident_v1_Segment* const> segments);
  Status PrepareToWrite(const resident_v1_AcquireResponse* allocated);
  Status MoveTo(const resident_v1_AcquireResponse* shared);
  Status CheckWithinMapping(uint64_t offset, uint64_t size) const;
  Status KeepAcrossRestarts(const resident_v1_Lease* lease);
  void Describe(const resident_v1_Lease* lease);
  Status CheckSuspendable() const;
  Result<std::string> CallAsLoader(std::string_view method, std::string_view request);
  Error ToLoaderError(const Error& error);

  bool is_loader() const { return info_.role == RESIDENT_ROLE_LOADER; }

  const std::string server_program_;
  StreamingHooks* const hooks_;
  const bool unmapped_;
  const uint64_t gpu_bytes_;
  const uint64_t call_timeout_ms_;
  const uint64_t generation_ = ProcessGeneration();
  std::shared_ptr<Lease> lease_;  // Null while `suspension_` has it.
  std::shared_ptr<Suspension> suspension_;
  upb_StringView lease_id_{};
  bool protected_ = false;
  uint64_t mapped_size_ = 0;    // It is more than `info_.size` if the dataset is rearranged.
  uint64_t borrowed_size_ = 0;  // A loader must not write these first bytes.
  std::span<const uint64_t> sample_offsets_;

  Target target_;
  Owned<CUcontext> context_;  // The context in which a loader writes.
  Mapping addresses_;         // The range in which VMM memory is mapped. It outlasts a suspension.
  Mapping mapping_;
  std::unique_ptr<std::vector<Gpu::Segment>> imported_;  // Replaces `mapping_` if `unmapped_`.
  std::vector<resident_segment> segments_;               // `imported_` in the C API's form.

  Arena arena_;  // Owns the data that `info_` points to.
  resident_dataset_info info_{.struct_size = sizeof info_};
  Contents contents_;
};

}  // namespace resident::client
