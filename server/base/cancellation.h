// How one thread tells another to stop waiting or working.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "common/error.h"

namespace resident::server {

// A default-constructed token is never cancelled.
using CancellationToken = std::stop_token;

inline Failure Cancelled() { return Fail(kCancelled, "the caller stopped waiting"); }

// Fails with CANCELLED if the token has been cancelled.
inline Status CheckNotCancelled(const CancellationToken& token) {
  return token.stop_requested() ? Cancelled() : Status();
}

// Cancels its token on request, or when the token of its parent is cancelled. Copies share one
// token. Thread-safe.
class CancellationSource {
 public:
  CancellationSource() = default;
  explicit CancellationSource(const CancellationToken& parent) : parent_link_(CancelWith(parent)) {}

  CancellationToken token() const { return source_.get_token(); }
  void Cancel() const { std::stop_source(source_).request_stop(); }

  // For as long as the result lives, cancelling `other` cancels this token too.
  [[nodiscard]] std::shared_ptr<void> CancelWith(const CancellationToken& other) const {
    return std::make_shared<std::stop_callback<std::function<void()>>>(
        other, [source = source_]() mutable { source.request_stop(); });
  }

 private:
  std::stop_source source_;
  std::shared_ptr<void> parent_link_;
};

}  // namespace resident::server
