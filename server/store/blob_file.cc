#include "server/store/blob_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/device/heap_buffer.h"

namespace resident::server {

Result<Digest> WriteBlobFile(const std::string& path, uint64_t size,
                             const DeviceBuffer::Reader& read) {
  constexpr uint64_t kBytesPerRead = 8 * kBlockSize;  // A read may have to map the replica.
  mkdir(path.substr(0, path.rfind('/')).c_str(), 0700);
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return Fail(kStateFailed, ErrnoText());

  Digest digest;
  const auto buffer = NewHeapBuffer(std::min(kBytesPerRead, size));
  for (uint64_t done = 0; done < size; done += kBytesPerRead) {
    std::span<std::byte> bytes(buffer.get(), std::min(kBytesPerRead, size - done));
    RETURN_IF_ERROR(read(done, bytes));
    for (uint64_t at = 0; at < bytes.size(); at += kBlockSize) {
      digest.push_back(HashOf(bytes.subspan(at, std::min(kBlockSize, bytes.size() - at))));
    }
    while (!bytes.empty()) {
      const ssize_t written = TEMP_FAILURE_RETRY(write(file.get(), bytes.data(), bytes.size()));
      if (written < 0) return Fail(kStateFailed, ErrnoText());
      bytes = bytes.subspan(written);
    }
  }
  if (fsync(file.get()) != 0) return Fail(kStateFailed, ErrnoText());
  return digest;
}

}  // namespace resident::server
