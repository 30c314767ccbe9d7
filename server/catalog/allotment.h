#pragma once

#include <memory>

#include "server/catalog/room.h"
#include "server/device/device.h"

namespace resident::server {

class Pager;

// A replica's memory, which is charged to its device's room until it has been freed.
class Allotment final : public Memory {
 public:
  Allotment(std::unique_ptr<Charge> charge, std::unique_ptr<Memory> memory)
      : charge_(std::move(charge)), memory_(std::move(memory)) {
    charge_->Allocated();
  }
  ~Allotment() override { Retire(); }

  // It is no replica's any more, so nothing else need be evicted for its bytes.
  void Retire() const { charge_->AboutToBeFreed(); }

  // For a paged dataset's cache, before anybody else has the memory.
  void set_pager(std::shared_ptr<Pager> pager) { pager_ = std::move(pager); }
  Pager* pager() const { return pager_.get(); }

  std::span<const Segment> segments() const override { return memory_->segments(); }
  std::string_view identity() const override { return memory_->identity(); }
  Result<std::unique_ptr<Upload>> OpenUpload() const override { return memory_->OpenUpload(); }
  Status Restrict() const override { return memory_->Restrict(); }
  Status Seal() const override { return memory_->Seal(); }
  Status Read(uint64_t offset, uint64_t size, const Sink& sink) const override {
    return memory_->Read(offset, size, sink);
  }

 private:
  const std::unique_ptr<Charge> charge_;
  const std::unique_ptr<Memory> memory_;
  std::shared_ptr<Pager> pager_;
};

}  // namespace resident::server
