#pragma once

#include <string>
#include <string_view>

namespace resident {

// Returns the part before "://" in lower case, or an empty string for a path.
std::string SchemeOf(std::string_view location);

// Returns `location` in a form that is safe to display. Removes a URL's user and password, and a
// web URL's query, which may hold a signature.
std::string WithoutSecrets(std::string_view location);

}  // namespace resident
