#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "server/sources/connection.h"
#include "server/sources/fetch_options.h"
#include "server/sources/url_parts.h"

namespace resident::server {

enum class Service { kWeb, kS3, kHub };

// One source's server: who may get its credentials, what its answers mean, and the connections that
// are open to it. Failures are as Connection's. Thread-safe.
class HttpOrigin {
 public:
  // Only the origin of `home` ever gets credentials.
  HttpOrigin(Service service, UrlParts home, FetchOptions route)
      : service_(service),
        home_(std::move(home)),
        access_(std::move(route.access)),
        prefixes_(std::move(route.prefixes)),
        stop_(std::move(route.stop)) {}

  // It goes back when it is destroyed, which must be before the site is.
  using Borrowed = Owned<std::unique_ptr<Connection>>;
  Borrowed Borrow();

  // One try, with its redirects. It succeeds if the status is 200, 206 or 416, and returns the URL
  // that gave it.
  Result<std::string> Get(Connection& connection, std::string url, const std::string& range);

  // Repeats `attempt`, with pauses, while it fails with SOURCE_UNAVAILABLE and there is hope. It
  // may set how long the server asked to be left alone. A failure's message is complete, with
  // `path`.
  using Attempt = std::function<Status(std::chrono::seconds& wait)>;
  Status Retry(const std::string& path, const Attempt& attempt);

  // Counts as hope for all: a server may turn some connections away while it serves others.
  void NoteProgress() { ++progress_; }

 private:
  HttpRequest Authorized(const UrlParts& url) const;
  Failure Refusal(Connection& reply, const std::string& body) const;
  std::string Advice(bool denied) const;

  const Service service_;
  const UrlParts home_;
  const Access access_;
  const Prefixes prefixes_;
  const std::stop_token stop_;
  std::atomic<uint64_t> progress_ = 0;
  std::atomic<bool> answered_ = false;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace resident::server
