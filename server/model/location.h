#pragma once

#include <string>

#include "common/access.h"
#include "common/url.h"

namespace resident::server {

// A path or URL, and what it takes to get there.
struct Location {
  Location() = default;
  Location(std::string given, Access access = {})  // NOLINT(google-explicit-constructor)
      : shown(WithoutSecrets(given)), typed(std::move(given)), access(std::move(access)) {}

  bool is_url() const { return !SchemeOf(shown).empty(); }

  // Tells apart what may be different data, without a secret that could be read from it.
  std::string Key() const;

  bool operator==(const Location&) const = default;

  std::string shown;  // For replies, messages and the log.
  std::string typed;
  Access access;
  std::string commit;  // Once it is set, it stands in for a repository's revision.
};

}  // namespace resident::server
