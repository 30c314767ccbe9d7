// Parses sizes and durations as people type them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "common/error.h"

namespace resident {

std::string_view Trimmed(std::string_view text);
bool SameButForCase(std::string_view a, std::string_view b);

struct Unit {
  std::string_view name;
  uint64_t factor;
};

// Parses a number followed by one of `units`. Returns it as a positive whole number of the unit
// whose factor is 1, or nullopt if `text` is invalid.
std::optional<uint64_t> ParseQuantity(std::string_view text, std::span<const Unit> units);

// Parses a size such as "268435456", "256MiB", "1.5 GiB" or "2GB".
Result<uint64_t> ParseSize(std::string_view text);

// Returns the shortest text that ParseSize reads as exactly `size`.
std::string ExactSize(uint64_t size);

// Parses a duration such as "500ms", "5s" or "2m". The maximum is "24h".
Result<std::chrono::milliseconds> ParseTime(std::string_view text);

}  // namespace resident
