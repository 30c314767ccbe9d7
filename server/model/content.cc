#include "server/model/content.h"

namespace resident::server {

const Digest* Content::digest() const {
  const std::scoped_lock lock(mutex_);
  return digest_.get();
}

bool Content::Confirm(const Digest& digest) {
  const std::scoped_lock lock(mutex_);
  if (!digest_) digest_ = std::make_unique<const Digest>(digest);
  return *digest_ == digest;
}

}  // namespace resident::server
