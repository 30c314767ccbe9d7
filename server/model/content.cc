#include "server/model/content.h"

#include <algorithm>

namespace resident::server {

const Digest* Content::digest() const {
  const MutexLock lock(mutex_);
  return digest_.get();
}

bool Content::ConfirmDigest(const Digest& digest) {
  const MutexLock lock(mutex_);
  if (!digest_) digest_ = std::make_unique<const Digest>(digest);
  return std::ranges::equal(*digest_, digest, HashMatches);
}

}  // namespace resident::server
