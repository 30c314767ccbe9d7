// The syntax of http and https URLs, as libcurl reads it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace resident::server {

// In their encoded form, with spaces and other bytes that a request cannot carry encoded too.
struct UrlParts {
  static std::optional<UrlParts> Parse(const std::string& url);

  // Without the user and password.
  std::string Join() const { return origin + path + query; }

  std::string origin;  // "https://host:8443"
  std::string path;    // From its "/".
  std::string query;   // From its "?", or empty.
  std::string user;    // These two are decoded.
  std::string password;
};

// Encodes all but letters, digits, "-._~" and, in a path, "/".
std::string EncodeSegment(std::string_view text);
std::string EncodePath(std::string_view text);

std::string PercentDecoded(std::string_view text);

}  // namespace resident::server
