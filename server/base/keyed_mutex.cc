#include "server/base/keyed_mutex.h"

namespace resident::server {

Result<KeyedMutex::Guard> KeyedMutex::Lock(const std::string& key, const CancellationToken& token) {
  for (;;) {
    if (std::optional<Guard> guard = TryLock(key)) return *std::move(guard);
    RETURN_IF_ERROR(AwaitUnlocked(key, token));
  }
}

std::optional<KeyedMutex::Guard> KeyedMutex::TryLock(const std::string& key) {
  const MutexLock lock(mutex_);
  if (!locked_.try_emplace(key).second) return std::nullopt;
  return Guard(key, [this](const std::string& unlocked) {
    const MutexLock unlocking(mutex_);
    if (const auto waiters = locked_.extract(unlocked).mapped()) waiters->NotifyAll();
  });
}

Status KeyedMutex::AwaitUnlocked(const std::string& key, const CancellationToken& token) {
  const MutexLock lock(mutex_);
  for (auto entry = locked_.find(key); entry != locked_.end(); entry = locked_.find(key)) {
    if (!entry->second) entry->second = std::make_shared<CondVar>();
    const std::shared_ptr<CondVar> waiters = entry->second;
    if (!waiters->Wait(mutex_, token)) return Cancelled();
  }
  return {};
}

}  // namespace resident::server
