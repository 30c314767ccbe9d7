#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "common/digest.h"
#include "server/model/layout.h"

namespace resident::server {

// The bytes behind a version, whatever they are called. Names for the same files share one Content,
// and so share its replicas. Thread-safe.
class Content {
 public:
  Content(std::string id, Layout layout) : id_(std::move(id)), layout_(std::move(layout)) {}

  const std::string& id() const { return id_; }
  const Layout& layout() const { return layout_; }

  // Only its size is known: its name moved on, and then a reader brought it to a later server.
  bool is_forgotten() const { return layout_.tensors.empty() && layout_.size > 0; }

  // Null until the bytes have been read once. From then on it never changes.
  const Digest* digest() const;

  // Whether `digest` is this content's. The first one offered is.
  bool Confirm(const Digest& digest);

 private:
  const std::string id_;
  const Layout layout_;
  mutable std::mutex mutex_;
  std::unique_ptr<const Digest> digest_;
};

struct Version {
  std::string name;
  uint64_t number = 0;
  std::shared_ptr<Content> content;
};

}  // namespace resident::server
