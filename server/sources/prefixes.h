#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/error.h"
#include "server/sources/url_parts.h"

namespace resident::server {

// The URLs that may be asked for. A prefix covers itself and whatever continues it after a "/".
class Prefixes {
 public:
  // Any URL will do.
  Prefixes() = default;

  // Each has been through Normalize.
  explicit Prefixes(std::vector<std::string> prefixes) : prefixes_(std::move(prefixes)) {}

  static Result<std::string> Normalize(const std::string& typed);

  bool are_set() const { return prefixes_.has_value(); }

  // For s3://BUCKET/KEY and hf://OWNER/MODEL. The message is the bare cause.
  Status Check(const std::string& address) const;

  // For a request.
  Status Check(const UrlParts& url) const;

  // These, and the URLs that such an address stands for.
  Prefixes With(const std::vector<std::string>& urls) const;

 private:
  std::optional<std::vector<std::string>> prefixes_;
};

}  // namespace resident::server
