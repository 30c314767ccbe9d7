// Detects that two uploads have the same bytes because they map the same part of the same file.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

namespace resident::shim {

// Returns the identity of the file and the range that `bytes` map. Returns nullopt unless `bytes`
// are a read-only mapping with no modified page, on a file system where every write updates the
// file's timestamps.
std::optional<std::string> OriginOf(std::span<const std::byte> bytes);

// Returns OriginOf(bytes) only if any later write to the file is certain to change that origin. It
// flushes the file, because a dirty page that someone has mapped can be written without a new
// timestamp. Not thread-safe.
std::optional<std::string> StableOriginOf(std::span<const std::byte> bytes);

}  // namespace resident::shim
