#pragma once

#include <compare>
#include <string>

namespace resident {

// A string identifier. Identifiers with different `Tag` types cannot be mixed up.
template <typename Tag>
struct Id {
  std::string text;

  auto operator<=>(const Id&) const = default;
};

// Returns 128 cryptographically random bits in hexadecimal.
std::string RandomToken();

}  // namespace resident
