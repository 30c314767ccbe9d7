#pragma once

#include <memory>

#include "server/device/device.h"
#include "server/model/arrangement.h"

namespace resident::server {

// Takes a content's canonical blocks, and writes the bytes that an arrangement places in the
// replica's last part, which is its own. It drops the others, which lie in borrowed parts.
class ArrangedUpload final : public Upload {
 public:
  // `own` writes the part that begins at the position `start`. The content has `size` bytes.
  ArrangedUpload(std::unique_ptr<Upload> own, Arrangement arrangement, uint64_t start,
                 uint64_t size)
      : own_(std::move(own)), arrangement_(std::move(arrangement)), start_(start), size_(size) {}

  uint64_t size() const override { return size_; }
  Status Write(uint64_t offset, uint64_t size, const Fill& fill) override;
  Status Flush() override { return own_->Flush(); }
  Status Drain() override { return own_->Drain(); }

  // Whether any of the block's bytes belong in the own part.
  bool Needs(uint64_t block) const;

  // Zeroes the own part from `offset` to its end.
  Status ZeroFrom(uint64_t offset);

 private:
  const std::unique_ptr<Upload> own_;
  const Arrangement arrangement_;
  const uint64_t start_;
  const uint64_t size_;
};

}  // namespace resident::server
