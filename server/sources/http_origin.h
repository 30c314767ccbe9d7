#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "common/access.h"
#include "server/base/cancellation.h"
#include "server/base/mutex.h"
#include "server/base/quota.h"
#include "server/sources/connection.h"
#include "server/sources/prefixes.h"
#include "server/sources/url_parts.h"

namespace resident::server {

// How a source's requests are made.
struct FetchOptions {
  Access access;
  Prefixes prefixes;
  bool own_endpoint = true;  // The S3 or Hub endpoint is the server's, not the caller's choice.
  CancellationToken cancellation;
  uint64_t max_unsized_download = UINT64_MAX;  // See SourceAllowlist.

  // Checks an s3:// or hf:// address against the prefixes. At the server's own endpoint, the result
  // also allows `urls`, which the address translates to.
  Result<FetchOptions> ForAddress(const std::string& address,
                                  const std::vector<std::string>& urls) const {
    const Status covered = prefixes.Check(address);
    if (!covered) return Reword(covered.error(), covered.error().message, ".");
    FetchOptions options = *this;
    if (own_endpoint) options.prefixes = prefixes.With(urls);
    return options;
  }
};

enum class OriginKind { kWeb, kS3, kHub };

// The HTTP server of one source. It attaches credentials, follows redirects, retries, and pools
// connections. Its methods fail as Connection's do. Thread-safe.
class HttpOrigin {
 public:
  // Credentials are sent only to the scheme, host and port of `base_url`.
  HttpOrigin(OriginKind kind, UrlParts base_url, FetchOptions options)
      : kind_(kind),
        base_url_(std::move(base_url)),
        options_(std::move(options)),
        unsized_bytes_(options_.max_unsized_download) {}

  const CancellationToken& cancellation() const { return options_.cancellation; }

  // A connection returns to the pool when it is destroyed, and must not outlive the HttpOrigin.
  using PooledConnection = Owned<std::unique_ptr<Connection>>;
  PooledConnection AcquireConnection();

  // Makes one attempt and follows its redirects. Returns the final URL if the status is 200, 206 or
  // 416, and fails otherwise.
  Result<std::string> Get(Connection& connection, std::string url, const std::string& range);

  // Repeats `attempt` with backoff while it fails with SOURCE_UNAVAILABLE, up to the retry limit.
  // `attempt` may report the reply's Retry-After. Error messages are complete, and name `path`.
  using Attempt = std::function<Status(std::chrono::seconds& retry_after)>;
  Status Retry(const std::string& path, const Attempt& attempt);

  // Resets every request's retry limit: a server may refuse some connections and serve others.
  void NoteProgress() { ++progress_; }

  // Counts bytes of a reply that has no length. Fails with OUT_OF_MEMORY past the source's limit.
  Result<Quota::Charge> ChargeUnsized(uint64_t bytes);

 private:
  HttpRequest RequestFor(const UrlParts& url) const;
  Failure ErrorFromReply(Connection& reply, const std::string& body) const;
  std::string CredentialsAdvice() const;

  const OriginKind kind_;
  const UrlParts base_url_;
  const FetchOptions options_;
  Quota unsized_bytes_;
  std::atomic<uint64_t> progress_ = 0;
  std::atomic<bool> has_replied_ = false;
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ GUARDED_BY(mutex_);
};

}  // namespace resident::server
