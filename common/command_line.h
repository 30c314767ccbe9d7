#pragma once

#include <string>
#include <string_view>

namespace resident {

// Turns the contents of /proc/PID/cmdline into a line that others may see. The program loses its
// directory, and a URL its password and query. "***" replaces the value of an option or variable
// that is named like a secret, text that looks like a token, and any argument with spaces, quotes
// or braces, such as a script.
std::string CommandWithoutSecrets(std::string_view arguments);

}  // namespace resident
