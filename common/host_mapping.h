#pragma once

#include <cstddef>
#include <span>

#include "common/error.h"
#include "common/fd.h"
#include "common/owned.h"

namespace resident {

// Maps memfds back to back. The descriptors may be closed afterwards.
Result<Owned<std::byte*>> MapHostSegments(std::span<const SegmentFd> segments, bool writable);

// Maps memfds back to back at `start`, replacing what is mapped there.
Status MapHostSegmentsAt(std::byte* start, std::span<const SegmentFd> segments, bool writable);

}  // namespace resident
