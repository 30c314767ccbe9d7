#include "server/sources/file.h"

#include <algorithm>

namespace resident::server {

Result<std::string> File::ReadString(uint64_t offset, uint64_t size) const {
  std::string bytes(std::min(size, size_ - std::min(offset, size_)), 0);
  if (!bytes.empty()) RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

Stream File::OpenStream(uint64_t /*end*/, Reading /*reading*/) const {
  return std::bind_front(&File::Read, this);
}

Failure ChangedMeanwhile(const std::string& path) {
  return Fail(kSourceChanged, Quote(path),
              " changed while it was being read. Try again when it is completely written.");
}

}  // namespace resident::server
