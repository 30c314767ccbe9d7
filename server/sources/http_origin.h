#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "common/access.h"
#include "server/base/cancellation.h"
#include "server/base/mutex.h"
#include "server/base/quota.h"
#include "server/sources/aws_identity.h"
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
  uint64_t max_unsized_download = UINT64_MAX;             // See SourceAllowlist.
  std::shared_ptr<AwsIdentity> aws;                       // If set, its keys sign S3 requests.
  std::function<void(const std::string&)> on_rate_limit;  // See SourceAllowlist.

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
  Result<std::string> Get(Connection& connection, const std::string& url, const std::string& range);

  // What the Hub says of a file. Each field is empty if the Hub does not give it.
  struct Resolution {
    std::string commit;
    std::string blob;    // The file's name in a cache.
    std::string target;  // The signed URL at another host that has the bytes.
  };

  // Makes one attempt at a file's URL on the Hub, and follows redirects only within the Hub. It
  // sends no Range, because the signed URL may then be valid for that range alone.
  Result<Resolution> Resolve(Connection& connection, const std::string& url, bool is_head);

  // Repeats `attempt` with backoff while it fails with SOURCE_UNAVAILABLE, up to the retry limit,
  // and waits for the end of an announced rate limit. `attempt` may report how long its reply has
  // asked to wait. Error messages are complete, and name `path`.
  using Attempt = std::function<Status(RetryAfter& retry_after)>;
  Status Retry(const std::string& path, const Attempt& attempt);

  // Resets every request's retry limit: a server may refuse some connections and serve others.
  void NoteProgress() { ++progress_; }

  // Counts bytes of a reply that has no length. Fails with OUT_OF_MEMORY past the source's limit.
  Result<Quota::Charge> ChargeUnsized(uint64_t bytes);

 private:
  // Told of each reply with the URL that it redirects to, if any. Returns whether to go on.
  using OnReply = std::function<bool(const std::string& next)>;
  Result<std::string> Follow(Connection& connection, HttpRequest request, const AwsKeys& keys,
                             const OnReply& on_reply = nullptr);
  Result<std::string> GetAsServer(Connection& connection, const HttpRequest& request);
  HttpRequest WithCredentials(HttpRequest request, const UrlParts& url, const AwsKeys& keys) const;
  Failure ErrorFromReply(Connection& reply, const std::string& body) const;
  std::string CredentialsAdvice() const;
  std::string RateLimitAdvice() const;

  const OriginKind kind_;
  const UrlParts base_url_;
  const FetchOptions options_;
  Quota unsized_bytes_;
  std::atomic<uint64_t> progress_ = 0;
  std::atomic<bool> has_replied_ = false;
  std::atomic<bool> is_public_ = false;  // It serves unsigned requests, and not the server's own.
  std::atomic<Time> reported_until_;     // The end of the last rate limit that was reported.
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ GUARDED_BY(mutex_);
};

}  // namespace resident::server
