#pragma once

#include <string>
#include <string_view>

namespace resident {

// The endpoint, credentials and proxies for a remote source. Mirrors resident.v1.Access.
struct Access {
  std::string endpoint;
  std::string region;
  std::string key_id;
  std::string secret_key;
  std::string token;
  std::string cache;
  bool offline = false;
  std::string ca_file;
  std::string http_proxy;
  std::string https_proxy;
  std::string no_proxy;
  std::string addressing_style;
  bool requester_pays = false;

  // Reads the settings for `location` from this process's environment and the user's token file.
  static Access FromEnvironment(std::string_view location);

  bool has_credentials() const { return !key_id.empty() || !secret_key.empty() || !token.empty(); }

  bool operator==(const Access&) const = default;
};

}  // namespace resident
