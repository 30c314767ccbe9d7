#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/error.h"
#include "server/sources/url_parts.h"

namespace resident::server {

// An allowlist of URLs. A prefix covers itself and every URL that continues it after a "/".
class Prefixes {
 public:
  // Allows every URL.
  Prefixes() = default;

  // Each prefix must be a result of Normalize.
  explicit Prefixes(std::vector<std::string> prefixes) : prefixes_(std::move(prefixes)) {}

  static Result<std::string> Normalize(const std::string& typed);

  bool is_restricted() const { return prefixes_.has_value(); }

  // Checks s3://BUCKET/KEY or hf://OWNER/MODEL. The caller ends the error message's sentence.
  Status Check(const std::string& address) const;

  // Checks the URL of an HTTP request.
  Status Check(const UrlParts& url) const;

  // Returns a copy that also allows everything below `urls`.
  Prefixes With(const std::vector<std::string>& urls) const;

 private:
  std::optional<std::vector<std::string>> prefixes_;
};

}  // namespace resident::server
