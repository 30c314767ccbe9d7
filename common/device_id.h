#pragma once

#include "common/id.h"

namespace resident {

// A GPU's UUID as nvidia-smi prints it, or "host". Unlike an ordinal, it means the same in every
// process.
using DeviceId = Id<struct DeviceTag>;

inline DeviceId HostId() { return {"host"}; }

// Where the data of suspended readers is kept.
inline DeviceId HostCacheId() { return {"host-cache"}; }

}  // namespace resident
