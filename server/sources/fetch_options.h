#pragma once

#include <stop_token>

#include "common/access.h"
#include "server/sources/prefixes.h"

namespace resident::server {

// How a source's requests are made.
struct FetchOptions {
  Access access;
  Prefixes prefixes;
  bool own_endpoint = true;  // An s3:// or hf:// address means what the server takes it to mean.
  std::stop_token stop;      // After it, whatever waits for the network fails soon.

  // The route for such an address, whose requests are below `urls`.
  Result<FetchOptions> To(const std::string& address, const std::vector<std::string>& urls) const {
    const Status covered = prefixes.Check(address);
    if (!covered) return Reword(covered.error(), covered.error().message, ".");
    return FetchOptions{access, own_endpoint ? prefixes.With(urls) : prefixes, own_endpoint, stop};
  }
};

}  // namespace resident::server
