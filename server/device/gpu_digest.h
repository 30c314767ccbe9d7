#pragma once

#include "common/digest.h"
#include "common/gpu.h"

namespace resident::server {

// Hashes `count` whole blocks with a kernel, and gives the values that HashOf would. A context of
// the GPU must be current. Fails if the driver cannot run the kernel.
Result<Digest> DigestOnGpu(const Driver& driver, CUdeviceptr blocks, uint64_t count);

}  // namespace resident::server
