#pragma once

#include "server/base/cancellation.h"
#include "server/model/location.h"
#include "server/sources/aws_identity.h"
#include "server/sources/folder.h"
#include "server/sources/prefixes.h"
#include "server/sources/roots.h"

namespace resident::server {

// The sources that a tenant may read. The default allows every source.
struct SourceAllowlist {
  Roots roots;
  Prefixes prefixes;
  // The most bytes that one source may send in replies without a length, which are downloaded just
  // to learn their size. Opening a source that sends more fails with OUT_OF_MEMORY.
  uint64_t max_unsized_download = UINT64_MAX;

  // The server's own identity, for the S3 sources that `prefixes` allow. It may be null.
  std::shared_ptr<AwsIdentity> aws;
  // Told, in a message for a person, when a download begins to wait for a rate limit to end.
  std::function<void(const std::string&)> on_rate_limit;
};

// Resolves a path or URL. Soon after `cancellation` is cancelled, every wait for the network fails
// with CANCELLED. That includes later reads of the files that are opened from the result.
Result<Place> Locate(const Location& location, const SourceAllowlist& allowlist,
                     const CancellationToken& cancellation);

}  // namespace resident::server
