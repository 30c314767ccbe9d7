#pragma once

#include <memory>

#include "server/device/device.h"

namespace resident::server {

// The machine's own memory, as write-sealed memfds of at most `max_segment_size` bytes.
std::unique_ptr<Device> OpenHost(uint64_t max_segment_size);

}  // namespace resident::server
