#pragma once

#include <optional>
#include <string_view>

namespace resident::shim {

// Returns the framework whose caching allocator is making the current call, if any. Such an
// allocator reuses memory for other data without any call that the shim could see.
std::optional<std::string_view> CallingFramework();

}  // namespace resident::shim
