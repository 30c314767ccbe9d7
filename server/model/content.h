#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "common/digest.h"
#include "server/base/mutex.h"
#include "server/model/layout.h"

namespace resident::server {

// A client may leave hashes out of the digest that it gives. Any block matches those.
inline bool HashMatches(const Hash& known, const Hash& found) {
  return known == found || known == Hash();
}

// The bytes behind a version, whatever they are called. Names for the same files share one Content,
// and so share its replicas. Thread-safe.
class Content {
 public:
  Content(std::string id, Layout layout) : id_(std::move(id)), layout_(std::move(layout)) {}

  const std::string& id() const { return id_; }
  const Layout& layout() const { return layout_; }

  // Only the size is known of a content that a reader handed back after its name had moved on.
  bool has_unknown_layout() const { return layout_.tensors.empty() && layout_.size > 0; }

  // Null until the bytes have been read once. From then on the digest never changes.
  const Digest* digest() const;

  // Returns whether `digest` is this content's, in each block whose hash is known. A content that
  // has no digest yet takes this one.
  bool ConfirmDigest(const Digest& digest);

  // Keeps `resource` until the content is destroyed. Call it before other threads see the content.
  void Attach(std::shared_ptr<void> resource) { resource_ = std::move(resource); }

 private:
  const std::string id_;
  const Layout layout_;
  std::shared_ptr<void> resource_;
  mutable Mutex mutex_;
  std::unique_ptr<const Digest> digest_ GUARDED_BY(mutex_);
};

using ContentPtr = std::shared_ptr<Content>;

// One numbered state of a name. Its bytes never change.
struct Version {
  std::string name;
  uint64_t number = 0;
  ContentPtr content;
};

using VersionPtr = std::shared_ptr<const Version>;

}  // namespace resident::server
