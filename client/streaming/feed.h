#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "client/dataset.h"
#include "client/streaming/gpu_feed.h"

namespace resident::client {

// The reader's side of a board. resident_streaming.h documents the behaviour. Thread-safe after
// Open.
class Feed final : public StreamingHooks {
 public:
  // `options` must stay valid until the dataset has been acquired.
  Feed(bool paged, const resident_streaming_options& options) : paged_(paged), options_(options) {}

  Result<const resident_v1_AcquireResponse*> Acquire(const std::shared_ptr<Session>& session,
                                                     Arena& arena,
                                                     resident_v1_AcquireRequest* request,
                                                     Deadline deadline) override;
  bool is_paged() const override { return paged_; }
  Lease::Receipt receipt() const override;

  // Completes the set-up, once `dataset` has been acquired with these hooks.
  Status Open(const Dataset& dataset);

  // True in a forked child, where no other method may be called, not even the destructor.
  bool is_inherited() const override { return generation_ != ProcessGeneration(); }

  const resident_feed& feed() const { return feed_; }
  Status Check();

  uint64_t arrived() const;
  uint64_t MilestoneOf(const resident_tensor* tensor) const;
  Status Await(uint64_t milestone, Deadline deadline, bool use_stall_timeout = false) const;
  Status AwaitOn(void* stream, uint64_t milestone) const;

  Status Gather(const resident_rows& rows, void* to, void* stream) const;
  Status GatherChecked(const resident_rows& rows, void* to, void* stream);
  Status Prefetch(const resident_rows& rows, void* stream) const;

 private:
  device::internal::Board& board() const;
  Status MapBoard(std::string_view ticket, Deadline deadline);
  Status MapPrivateBoard();
  Status CheckServer() const;
  Status CheckMilestone(uint64_t milestone) const;
  Failure FaultToError(device::Status fault) const;
  Result<Job> JobFor(const resident_rows& rows) const;
  Status Gather(Job job, void* to, void* stream) const;

  const bool paged_;
  const resident_streaming_options options_;
  const uint64_t generation_ = ProcessGeneration();
  std::shared_ptr<Session> session_;
  std::string name_;
  // Each block's position in the load order. Empty if the blocks load in their natural order.
  std::vector<uint32_t> positions_;
  uint64_t table_offset_ = 0;
  bool is_whole_ = false;  // It is paged, but the server has given it all of the dataset.

  std::shared_ptr<const Owned<std::byte*>> board_;
  std::array<std::atomic_flag, device::internal::kOutcomeCount> outcomes_in_use_{};
  std::vector<uint64_t> host_ledger_;
  std::unique_ptr<GpuFeed> gpu_;
  resident_feed feed_{};
};

}  // namespace resident::client
