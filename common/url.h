#pragma once

#include <string>
#include <string_view>

namespace resident {

// What stands before "://", in lower case. Empty for a path.
std::string SchemeOf(std::string_view location);

// A location as it may be shown. A URL loses its user and password, and on the web its query, where
// a signature may be.
std::string WithoutSecrets(std::string_view location);

}  // namespace resident
