#pragma once

#include <compare>
#include <string>

namespace resident {

// Text that names one kind of thing, and does not mix with the ids of another `Tag`.
template <typename Tag>
struct Id {
  std::string text;

  auto operator<=>(const Id&) const = default;
};

// 128 bits that nobody can guess, in hexadecimal.
std::string RandomToken();

}  // namespace resident
