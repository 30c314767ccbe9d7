// Writes a content's bytes to a file, laid out as its replicas are.
#pragma once

#include <string>

#include "server/device/device.h"

namespace resident::server {

// Creates the file, which must not exist, fills it with `size` bytes from `read`, and waits until
// they are on the disk. Returns their digest. It leaves an unfinished file for the caller to
// remove, and the disk's errors are STATE_FAILED with only their bare cause.
Result<Digest> WriteBlobFile(const std::string& path, uint64_t size,
                             const DeviceBuffer::Reader& read);

}  // namespace resident::server
