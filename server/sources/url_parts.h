// The syntax of http and https URLs, as libcurl reads it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace resident::server {

// The parts are percent-encoded, including any spaces and other bytes that a request cannot carry.
struct UrlParts {
  static std::optional<UrlParts> Parse(const std::string& url);

  // Returns the URL without its user and password.
  std::string Join() const { return origin + path + query; }

  std::string origin;    // "https://host:8443"
  std::string path;      // Starts with "/".
  std::string query;     // Starts with "?", or is empty.
  std::string user;      // Is decoded.
  std::string password;  // Is decoded.
};

// Percent-encodes everything but letters, digits and "-._~". EncodePath also keeps "/".
std::string EncodeSegment(std::string_view text);
std::string EncodePath(std::string_view text);

std::string PercentDecoded(std::string_view text);

}  // namespace resident::server
