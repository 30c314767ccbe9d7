#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "common/owned.h"
#include "server/base/mutex.h"

namespace resident::server {

// Lets one caller at a time work on each key. Unlike a Mutex it is meant for slow work: it delays
// only the callers with the same key, and they can be cancelled. A guard may move to another
// thread, and must not outlive the KeyedMutex. Thread-safe.
class KeyedMutex {
 public:
  using Guard = Owned<std::string>;

  // Waits until the key is free, and locks it. Fails with CANCELLED.
  Result<Guard> Lock(const std::string& key, const CancellationToken& token);

  // The same for a caller that cannot be cancelled.
  Guard Lock(const std::string& key) { return *Lock(key, {}); }

  // Returns nothing if the key is locked.
  std::optional<Guard> TryLock(const std::string& key);

  // Waits until the key is free, without locking it. Fails with CANCELLED.
  Status AwaitUnlocked(const std::string& key, const CancellationToken& token);

 private:
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<CondVar>> locked_ GUARDED_BY(mutex_);
};

}  // namespace resident::server
