#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "common/access.h"
#include "server/base/cancellation.h"
#include "server/base/clock.h"
#include "server/base/keyed_mutex.h"

namespace resident::server {

struct AwsKeys {
  bool operator==(const AwsKeys&) const = default;

  std::string key_id;
  std::string secret_key;
  std::string token;
};

// Obtains and renews the server's own AWS credentials, through aws-c-auth: from a web identity, a
// profile, a container's agent or instance metadata. It reads only the server's environment and
// files, never anything of a caller's, because a profile can run a program. Thread-safe.
class AwsIdentity {
 public:
  AwsIdentity() = default;
  AwsIdentity(const AwsIdentity&) = delete;
  ~AwsIdentity();

  // Fills the empty settings of `server` from the server's profile. Returns whether the server has
  // a source of credentials, to which it makes no request.
  bool Configure(Access& server);

  // Fails with SOURCE_DENIED and the cause, or with CANCELLED.
  Result<AwsKeys> Keys(const CancellationToken& token);

  // The same after a store has denied a request. Unless the keys are very new, it fetches them
  // again, since they may have been revoked or rotated.
  Result<AwsKeys> RenewKeys(const CancellationToken& token);

 private:
  struct Cached {
    AwsKeys keys;
    Time fetched;
    Time renewal;
    Time expiry;
  };

  Result<AwsKeys> KeysNoOlderThan(Duration age, const CancellationToken& token);

  std::once_flag library_initialized_;
  bool has_fetched_ = false;
  KeyedMutex mutex_;  // Guards `has_fetched_` and `cached_`, and is held during a fetch.
  std::optional<Cached> cached_;
};

}  // namespace resident::server
