#include "server/formats/zip_archive.h"

#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <map>

#include "common/owned.h"
#include "server/base/keyed_mutex.h"
#include "server/base/mutex.h"
#include "server/formats/header.h"
#include "server/sources/file.h"

namespace resident::server {
namespace {

// A view of an uncompressed member. Unlike libzip's reader, it verifies the CRC-32 even if many
// threads read the member in any order.
class StoredMember final : public File {
 public:
  StoredMember(std::string path, FilePtr archive, uint64_t start, uint64_t size, uint32_t crc)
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

  // Combines the CRCs of the pieces that have been read, and reads any gaps between them.
  Status Verify() const override {
    uLong crc = 0;
    for (uint64_t offset = 0; offset < size();) {
      uint64_t gap = 0;
      {
        const MutexLock lock(mutex_);
        const auto next = pieces_.lower_bound(offset);
        gap = (next == pieces_.end() ? size() : next->first) - offset;
        if (gap == 0) {
          crc = crc32_combine(crc, next->second.crc, next->second.size);
          offset += next->second.size;
        }
      }
      if (gap > 0) RETURN_IF_ERROR(ReadString(offset, std::min(gap, kBlockSize)));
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
    const MutexLock lock(mutex_);
    pieces_[offset] = {bytes.size(), crc};
  }

  const FilePtr archive_;
  const uint64_t start_;
  const uint32_t crc_;
  mutable Mutex mutex_;
  mutable std::map<uint64_t, Piece> pieces_ GUARDED_BY(mutex_);
};

// Reads a File through libzip, with one member open at a time. Thread-safe after Open.
class Archive {
 public:
  explicit Archive(FilePtr file) : file_(std::move(file)) {}

  Status Open(HeaderBudget& budget) {
    budget_ = &budget;
    zip_error_t error;
    zip_error_init(&error);
    const Owned<zip_error_t*> owner(&error, zip_error_fini);
    const Owned<zip_source_t*> source(zip_source_function_create(OnSourceCommand, this, &error),
                                      zip_source_free);
    zip_t* zip = zip_open_from_source(source.get(), ZIP_RDONLY, &error);
    const int code = zip_error_code_zip(&error);
    if (!zip && read_status_ && (code == ZIP_ER_TRUNCATED_ZIP || code == ZIP_ER_NOZIP)) {
      return Fail(kSourceMalformed, Quote(file_->path()), " is truncated: the list of its members ",
                  "is missing. Download it again, or wait until it is completely written.");
    }
    if (!zip) return TranslateError(&error, *file_);
    zip_source_keep(source.get());
    zip_ = {zip, zip_discard};
    budget_ = nullptr;
    return {};
  }

  uint64_t count() const { return zip_get_num_entries(zip_.get(), 0); }

  Result<zip_stat_t> Stat(uint64_t index) {
    const KeyedMutex::Guard guard = mutex_.Lock({});
    zip_stat_t entry;
    if (zip_stat_index(zip_.get(), index, 0, &entry) != 0)
      return TranslateError(zip_get_error(zip_.get()), *file_);
    return entry;
  }

  // libzip does not expose a member's offset, so this reads one byte and sees where libzip went.
  Result<uint64_t> StartOfData(uint64_t index) {
    const KeyedMutex::Guard guard = mutex_.Lock({});
    RETURN_IF_ERROR(OpenMember(index, ZIP_FL_COMPRESSED, *file_));
    std::byte first{};
    const Status read = ReadMember({&first, 1}, *file_);
    member_ = {};
    return read.transform([this] { return position_ - 1; });
  }

  Status Inflate(uint64_t index, const File& member, uint64_t offset, std::span<std::byte> bytes) {
    const KeyedMutex::Guard guard = mutex_.Lock({});
    if (!member_.get() || index != index_ || offset < member_offset_)
      RETURN_IF_ERROR(OpenMember(index, 0, member));
    for (std::array<std::byte, 4096> skipped; member_offset_ < offset;) {
      RETURN_IF_ERROR(ReadMember(
          std::span(skipped).first(std::min(skipped.size(), offset - member_offset_)), member));
    }
    RETURN_IF_ERROR(ReadMember(bytes, member));
    if (member_offset_ < member.size()) return {};
    std::byte beyond{};  // libzip compares the CRC when it meets the end.
    const int64_t count = zip_fread(member_.get(), &beyond, 1);
    return count == 0 ? Status() : CloseFailedMember(count, member);
  }

 private:
  Status OpenMember(uint64_t index, zip_flags_t flags, const File& subject) {
    member_ = {};
    zip_file_t* opened = zip_fopen_index(zip_.get(), index, flags);
    if (!opened) return TranslateError(zip_get_error(zip_.get()), subject);
    member_ = {opened, zip_fclose};
    index_ = index;
    member_offset_ = 0;
    return {};
  }

  Status ReadMember(std::span<std::byte> bytes, const File& subject) {
    while (!bytes.empty()) {
      const int64_t count = zip_fread(member_.get(), bytes.data(), bytes.size());
      if (count <= 0) return CloseFailedMember(count, subject);
      bytes = bytes.subspan(count);
      member_offset_ += count;
    }
    return {};
  }

  Failure CloseFailedMember(int64_t count, const File& subject) {
    const Owned<zip_file_t*> member = std::move(member_);
    return count < 0 ? TranslateError(zip_file_get_error(member.get()), subject)
                     : Damaged(subject, "its size differs from the size that the archive records");
  }

  Failure TranslateError(zip_error_t* error, const File& subject) {
    if (!read_status_) return Failure(std::exchange(read_status_, {}).error());
    const int code = zip_error_code_zip(error);
    if (code != ZIP_ER_COMPNOTSUPP && code != ZIP_ER_ENCRNOTSUPP && code != ZIP_ER_NOPASSWD) {
      return Damaged(subject, Printable(zip_error_strerror(error)));
    }
    return Fail(kSourceUnsupported, Quote(subject.path()), " is encrypted, or compressed in a way ",
                "that numpy does not write. Save it again with numpy.savez.");
  }

  static zip_int64_t OnSourceCommand(void* self, void* data, zip_uint64_t size,
                                     zip_source_cmd_t command) {
    Archive& archive = *static_cast<Archive*>(self);
    const uint64_t total = archive.file_->size();
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_READ:
        return archive.ReadForLibzip(
            {static_cast<std::byte*>(data), std::min(size, total - archive.position_)});
      case ZIP_SOURCE_SEEK:
        return archive.Seek(
            zip_source_seek_compute_offset(archive.position_, total, data, size, nullptr));
      case ZIP_SOURCE_TELL:
        return archive.position_;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = total;
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR: {
        const zip_error_t error{.zip_err = ZIP_ER_EOF};
        return zip_error_to_data(&error, data, size);
      }
      default:
        return 0;
    }
  }

  // libzip seeks to the list of members before it allocates for them, so an oversized list is
  // refused here. A seek to zero only means that libzip found no list.
  int64_t Seek(int64_t to) {
    const bool too_far = budget_ && file_->size() - to > kMaxHeaderSize;
    if (too_far && to > 0) read_status_ = LimitExceeded(*file_, kMaxHeaderSize, "bytes of header");
    if (too_far || to < 0) return -1;
    position_ = to;
    return 0;
  }

  int64_t ReadForLibzip(std::span<std::byte> bytes) {
    read_status_ = budget_ ? budget_->AddBytes(bytes.size()) : Status();
    if (read_status_) read_status_ = file_->Read(position_, bytes);
    position_ += bytes.size();
    return read_status_ ? std::ssize(bytes) : -1;
  }

  const FilePtr file_;
  KeyedMutex mutex_;  // Guards the members below, and is held during I/O.
  uint64_t position_ = 0;
  HeaderBudget* budget_ = nullptr;  // Is set only while the list of members is read.
  Status read_status_;              // The File's error that caused libzip's error, if any.
  Owned<zip_t*> zip_;
  Owned<zip_file_t*> member_;
  uint64_t index_ = 0;
  uint64_t member_offset_ = 0;
};

class CompressedMember final : public File {
 public:
  CompressedMember(std::string path, std::shared_ptr<Archive> archive, const zip_stat_t& entry)
      : File(std::move(path), entry.size), archive_(std::move(archive)), index_(entry.index) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    return archive_->Inflate(index_, *this, offset, bytes);
  }

  Seeking seeking() const override { return Seeking::kFromTheStart; }

 private:
  const std::shared_ptr<Archive> archive_;
  const uint64_t index_;
};

Result<FilePtr> ViewOf(const FilePtr& file, const std::shared_ptr<Archive>& archive,
                       const zip_stat_t& entry) {
  std::string path = Cat(file->path(), "/", entry.name);
  if (entry.comp_method != ZIP_CM_STORE || entry.encryption_method != ZIP_EM_NONE) {
    return std::make_shared<CompressedMember>(std::move(path), archive, entry);
  }
  ASSIGN_OR_RETURN(const uint64_t start, entry.size ? archive->StartOfData(entry.index) : 0);
  if (entry.size != entry.comp_size || entry.size > file->size() - start) {
    return Damaged(*file, "its member ", Quote(entry.name),
                   " has a size that does not fit the archive");
  }
  return std::make_shared<StoredMember>(std::move(path), file, start, entry.size, entry.crc);
}

}  // namespace

Status VisitZipMembers(const FilePtr& archive, HeaderBudget& budget,
                       const std::function<Status(const std::string&, FilePtr)>& visit) {
  const auto zip = std::make_shared<Archive>(archive);
  RETURN_IF_ERROR(zip->Open(budget));
  RETURN_IF_ERROR(budget.AddTensors(zip->count()));
  // Each member's view keeps a copy of the archive's path.
  RETURN_IF_ERROR(budget.AddBytes(zip->count() * archive->path().size()));
  for (uint64_t index = 0; index < zip->count(); ++index) {
    ASSIGN_OR_RETURN(const zip_stat_t entry, zip->Stat(index));
    if (std::string_view(entry.name).ends_with('/')) continue;
    ASSIGN_OR_RETURN(FilePtr member, ViewOf(archive, zip, entry));
    RETURN_IF_ERROR(visit(entry.name, std::move(member)));
  }
  return {};
}

}  // namespace resident::server
