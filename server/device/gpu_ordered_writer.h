#pragma once

#include <memory>

#include "common/gpu.h"
#include "server/device/ordered_writer.h"

namespace resident::server {

// Opens a writer, with its own stream and pinned staging buffer, for the memory that is mapped at
// `start`. The context and the mapping must outlive the writer.
Result<std::unique_ptr<OrderedWriter>> OpenGpuOrderedWriter(const Gpu& gpu, CUcontext context,
                                                            CUdeviceptr start,
                                                            uint64_t staging_size);

}  // namespace resident::server
