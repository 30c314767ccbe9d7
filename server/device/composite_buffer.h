#pragma once

#include <vector>

#include "server/device/device.h"
#include "server/model/arrangement.h"

namespace resident::server {

// Returns a buffer with the segments of all `parts`, in their order. Its reads and its digest are
// in the canonical layout. It cannot be written: each part is filled by itself.
BufferPtr NewCompositeBuffer(std::vector<BufferPtr> parts, Arrangement arrangement);

}  // namespace resident::server
