#include "server/formats/stored_member.h"

#include <zlib.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "server/formats/header.h"

namespace resident::server {
namespace {

class Slice final : public File {
 public:
  Slice(std::string path, FilePtr archive, uint64_t start, uint64_t size, uint32_t crc)
      : File(std::move(path), size), archive_(std::move(archive)), start_(start), crc_(crc) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    return archive_->Read(start_ + offset, bytes).transform([&] { Record(offset, bytes); });
  }

  Stream OpenStream(uint64_t end, Reading reading) const override {
    return [this, whole = archive_->OpenStream(start_ + end, reading)](
               uint64_t offset, std::span<std::byte> bytes) mutable {
      return whole(start_ + offset, bytes).transform([&] { Record(offset, bytes); });
    };
  }

  bool IsCached(uint64_t offset) const override { return archive_->IsCached(start_ + offset); }

  // It joins the pieces' CRCs, and reads what none of them has.
  Status Verify() const override {
    uLong crc = 0;
    for (uint64_t offset = 0; offset < size();) {
      std::unique_lock lock(mutex_);
      const auto next = pieces_.lower_bound(offset);
      const uint64_t gap = (next == pieces_.end() ? size() : next->first) - offset;
      if (gap == 0) {
        crc = crc32_combine(crc, next->second.crc, next->second.size);
        offset += next->second.size;
      } else {
        lock.unlock();
        RETURN_IF_ERROR(ReadString(offset, std::min(gap, kBlockSize)));
      }
    }
    return crc == crc_ ? Status() : Damaged(*this, "CRC error");
  }

 private:
  struct Piece {
    uint64_t size;
    uLong crc;
  };

  void Record(uint64_t offset, std::span<const std::byte> bytes) const {
    if (bytes.empty()) return;
    const uLong crc = crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    const std::scoped_lock lock(mutex_);
    pieces_[offset] = {bytes.size(), crc};
  }

  const FilePtr archive_;
  const uint64_t start_;
  const uint32_t crc_;
  mutable std::mutex mutex_;
  mutable std::map<uint64_t, Piece> pieces_;
};

}  // namespace

FilePtr StoredMember(std::string path, FilePtr archive, uint64_t start, uint64_t size,
                     uint32_t crc) {
  return std::make_shared<Slice>(std::move(path), std::move(archive), start, size, crc);
}

}  // namespace resident::server
