// A replica in this process's address space. Destroying a GPU mapping first waits for the work
// that may still be reading it. In a forked child, which has no GPU, it does nothing.
#pragma once

#include <span>
#include <string_view>

#include "client/target.h"
#include "common/fd.h"
#include "common/owned.h"

namespace resident::client {

using Mapping = Owned<const std::byte*>;

// Maps VMM or host segments read-only. The memory stays valid for as long as the result lives,
// whatever becomes of the descriptors and of the server.
Result<Mapping> MapReadOnly(const Target& target, std::span<const SegmentFd> segments);

// Opens a CUDA_IPC handle in the caller's context if that is on `gpu`, else in its primary one.
Result<Mapping> OpenIpc(const Gpu& gpu, std::string_view handle);

}  // namespace resident::client
