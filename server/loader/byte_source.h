// The places that a load can read a content from. A load has an ordered list of them.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "server/loader/opened_source.h"
#include "server/model/content.h"

namespace resident::server {

// What a load must end up with.
struct ExpectedBytes {
  // Null for the first read of files that were named on this node.
  const Digest* digest() const { return peer_digest ? &*peer_digest : content.digest(); }

  const Content& content;
  std::optional<Digest> peer_digest;  // Another node's digest, until the content has its own.
};

// Not thread-safe.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Returns null if the source cannot supply the bytes now. An error ends the load.
  virtual Result<OpenedSourcePtr> Open() = 0;

  // Takes the outcome of reading what Open gave, and the count of right bytes that came. Fails if
  // no other source could help.
  virtual Status Report(const Status& outcome, uint64_t bytes) = 0;
};

// Whether the fault lies with the place that was read, so that another place may do better.
inline bool IsSourceError(const Error& error) {
  constexpr std::array kReasons = {kSourceChanged,    kSourceDenied,      kSourceMalformed,
                                   kSourceNotFound,   kSourceUnavailable, kSourceUnreadable,
                                   kSourceUnsupported};
  return std::ranges::any_of(kReasons, [&](const Reason& reason) { return error.Is(reason); });
}

}  // namespace resident::server
