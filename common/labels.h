// Labels say where the data that a client supplies came from. See SealRequest in residency.proto.
#pragma once

#include <string_view>

namespace resident {

// A metadata key that begins with it is a label.
inline constexpr std::string_view kLabelPrefix = "@label.";

}  // namespace resident
