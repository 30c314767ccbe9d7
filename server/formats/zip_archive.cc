#include "server/formats/zip_archive.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "common/owned.h"
#include "server/formats/header.h"
#include "server/formats/stored_member.h"

namespace resident::server {
namespace {

// libzip over a File. It has one member open at a time.
class Archive {
 public:
  explicit Archive(FilePtr file) : file_(std::move(file)) {}

  Status Open() {
    zip_error_t error;
    zip_error_init(&error);
    const Owned<zip_error_t*> owner(&error, zip_error_fini);
    const Owned<zip_source_t*> source(zip_source_function_create(Serve, this, &error),
                                      zip_source_free);
    zip_t* zip = zip_open_from_source(source.get(), ZIP_RDONLY, &error);
    const int code = zip_error_code_zip(&error);
    if (!zip && fault_ && (code == ZIP_ER_TRUNCATED_ZIP || code == ZIP_ER_NOZIP)) {
      return Fail(kSourceMalformed, Quote(file_->path()), " is truncated: the list of its members ",
                  "is missing. Download it again, or wait until it is completely written.");
    }
    if (!zip) return Explain(&error, *file_);
    zip_source_keep(source.get());
    zip_ = {zip, zip_discard};
    allowance_.reset();
    return {};
  }

  uint64_t count() const { return zip_get_num_entries(zip_.get(), 0); }

  Result<zip_stat_t> Describe(uint64_t index) {
    const std::scoped_lock lock(mutex_);
    zip_stat_t entry;
    if (zip_stat_index(zip_.get(), index, 0, &entry) != 0)
      return Explain(zip_get_error(zip_.get()), *file_);
    return entry;
  }

  // libzip tells that in no other way than by reading there.
  Result<uint64_t> StartOfData(uint64_t index) {
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(OpenMember(index, ZIP_FL_COMPRESSED, *file_));
    std::byte first{};
    const Status read = Take({&first, 1}, *file_);
    member_ = {};
    return read.transform([this] { return position_ - 1; });
  }

  Status Inflate(uint64_t index, const File& member, uint64_t offset, std::span<std::byte> bytes) {
    const std::scoped_lock lock(mutex_);
    if (!member_.get() || index != index_ || offset < taken_)
      RETURN_IF_ERROR(OpenMember(index, 0, member));
    for (std::array<std::byte, 4096> skipped; taken_ < offset;) {
      RETURN_IF_ERROR(
          Take(std::span(skipped).first(std::min(skipped.size(), offset - taken_)), member));
    }
    RETURN_IF_ERROR(Take(bytes, member));
    if (taken_ < member.size()) return {};
    std::byte beyond{};  // libzip compares the CRC when it meets the end.
    const int64_t count = zip_fread(member_.get(), &beyond, 1);
    return count == 0 ? Status() : GiveUpMember(count, member);
  }

 private:
  Status OpenMember(uint64_t index, zip_flags_t flags, const File& blamed) {
    member_ = {};
    zip_file_t* opened = zip_fopen_index(zip_.get(), index, flags);
    if (!opened) return Explain(zip_get_error(zip_.get()), blamed);
    member_ = {opened, zip_fclose};
    index_ = index;
    taken_ = 0;
    return {};
  }

  Status Take(std::span<std::byte> bytes, const File& blamed) {
    while (!bytes.empty()) {
      const int64_t count = zip_fread(member_.get(), bytes.data(), bytes.size());
      if (count <= 0) return GiveUpMember(count, blamed);
      bytes = bytes.subspan(count);
      taken_ += count;
    }
    return {};
  }

  Failure GiveUpMember(int64_t count, const File& blamed) {
    const Owned<zip_file_t*> member = std::move(member_);
    return count < 0 ? Explain(zip_file_get_error(member.get()), blamed)
                     : Damaged(blamed, "it has another size than the archive says");
  }

  Failure Explain(zip_error_t* error, const File& blamed) {
    if (!fault_) return Failure(std::exchange(fault_, {}).error());
    const int code = zip_error_code_zip(error);
    if (code != ZIP_ER_COMPNOTSUPP && code != ZIP_ER_ENCRNOTSUPP && code != ZIP_ER_NOPASSWD) {
      return Damaged(blamed, Printable(zip_error_strerror(error)));
    }
    return Fail(kSourceUnsupported, Quote(blamed.path()), " is encrypted, or compressed in a way ",
                "that numpy does not write. Save it again with numpy.savez.");
  }

  static zip_int64_t Serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    Archive& archive = *static_cast<Archive*>(self);
    const uint64_t total = archive.file_->size();
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_READ:
        return archive.Supply(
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

  // libzip goes to the list of members before it allocates for as many as are claimed. It also goes
  // to the start when it finds no list.
  int64_t Seek(int64_t to) {
    const bool too_far = allowance_ && file_->size() - to > kMaxHeaderSize;
    if (too_far && to > 0) fault_ = PastLimit(*file_, kMaxHeaderSize, "bytes of header");
    if (too_far || to < 0) return -1;
    position_ = to;
    return 0;
  }

  int64_t Supply(std::span<std::byte> bytes) {
    if (allowance_ && __builtin_sub_overflow(*allowance_, bytes.size(), &*allowance_)) {
      allowance_ = 0;
      fault_ = PastLimit(*file_, kMaxHeaderSize, "bytes of header");
    } else {
      fault_ = file_->Read(position_, bytes);
    }
    position_ += bytes.size();
    return fault_ ? std::ssize(bytes) : -1;
  }

  const FilePtr file_;
  std::mutex mutex_;
  uint64_t position_ = 0;
  std::optional<uint64_t> allowance_ = kMaxHeaderSize;  // Until the list of members is read.
  Status fault_;                                        // The file's, behind one of libzip's.
  Owned<zip_t*> zip_;
  Owned<zip_file_t*> member_;
  uint64_t index_ = 0;
  uint64_t taken_ = 0;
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
    return Damaged(*file, "its member ", Quote(entry.name), " does not fit its place");
  }
  return StoredMember(std::move(path), file, start, entry.size, entry.crc);
}

}  // namespace

Status VisitZipMembers(const FilePtr& archive,
                       const std::function<Status(const std::string&, FilePtr)>& visit) {
  const auto zip = std::make_shared<Archive>(archive);
  RETURN_IF_ERROR(zip->Open());
  if (zip->count() > kMaxEntries) return PastLimit(*archive, kMaxEntries, "members");
  for (uint64_t index = 0; index < zip->count(); ++index) {
    ASSIGN_OR_RETURN(const zip_stat_t entry, zip->Describe(index));
    if (std::string_view(entry.name).ends_with('/')) continue;
    ASSIGN_OR_RETURN(FilePtr member, ViewOf(archive, zip, entry));
    RETURN_IF_ERROR(visit(entry.name, std::move(member)));
  }
  return {};
}

}  // namespace resident::server
