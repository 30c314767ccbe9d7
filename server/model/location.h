#pragma once

#include <string>

#include "common/access.h"
#include "common/url.h"

namespace resident::server {

// A path or URL, with the credentials and settings that are needed to read it.
struct Location {
  Location() = default;
  Location(std::string given, Access access = {})  // NOLINT(google-explicit-constructor)
      : shown(WithoutSecrets(given)), typed(std::move(given)), access(std::move(access)) {}

  bool is_url() const { return !SchemeOf(shown).empty(); }

  // Returns a key that differs for locations that may hold different data. It reveals no secret.
  std::string Key() const;

  bool operator==(const Location&) const = default;

  std::string shown;  // The path or URL without secrets, for replies, messages and the log.
  std::string typed;  // The path or URL exactly as the caller gave it.
  Access access;
  std::string commit;  // If set, it overrides the revision in an hf:// URL.
};

}  // namespace resident::server
