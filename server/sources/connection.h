#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/access.h"
#include "common/error.h"
#include "common/owned.h"
#include "server/base/cancellation.h"

struct curl_slist;

namespace resident::server {

struct HttpRequest {
  std::string url;
  std::string range;  // "FIRST-LAST", or empty for everything.
  bool is_head = false;
  std::vector<std::string> headers;
  std::string user;
  std::string password;
  std::string aws_region;  // If set, the user and password sign the request and are not sent.
};

// How long a reply has asked the client to wait.
struct RetryAfter {
  std::chrono::seconds pause{};
  bool ends_rate_limit = false;  // The RateLimit header says that a used-up quota returns then.
};

// The path of the certificate authorities that the settings trust.
std::string CertificatesFor(const Access& given);

// Makes one HTTP GET or HEAD at a time through libcurl, and follows no redirect. Data moves only
// while the caller reads. A call fails with SOURCE_UNAVAILABLE if a retry may help, and with
// CANCELLED soon after cancellation. Error messages give only the cause, never the request. Not
// thread-safe.
class Connection {
 public:
  Connection(const Access& access, CancellationToken cancellation);
  Connection(const Connection&) = delete;
  ~Connection() { EndRequest(); }

  // Sends the request and waits for the reply's headers.
  Status Get(const HttpRequest& request);

  // The accessors describe the current reply. A missing header or redirect is an empty string.
  long status() const;
  std::string header(const char* name) const;
  std::string redirect() const;
  RetryAfter retry_after() const;
  std::optional<uint64_t> length() const;

  // Waits for the next bytes of the body. Returns how many it stored, or zero at the body's end.
  Result<size_t> Receive(std::span<std::byte> bytes);

  // Returns the rest of the body, cut off after `max_size` bytes.
  Result<std::string> ReceiveText(size_t max_size);

  // Abandons the rest of the reply. If all of it was read, the socket stays open for reuse.
  void EndRequest();

 private:
  static size_t OnHeader(char* line, size_t, size_t size, void* self);
  static size_t OnData(char* data, size_t, size_t size, void* self);
  Status PollUntil(const std::function<bool()>& done);
  Failure CurlFailure(int code) const;

  const Access& access_;
  const CancellationToken cancellation_;
  const Owned<void*> multi_;
  const Owned<void*> easy_;
  Owned<curl_slist*> headers_;

  std::span<std::byte> destination_;  // The unfilled part of the current read's buffer.
  std::string buffered_;              // Bytes that arrived before a read asked for them.
  size_t buffered_offset_ = 0;        // How much of `buffered_` has been read.
  bool has_headers_ = false;
  bool paused_ = false;
  std::optional<int> result_;  // libcurl's code, once the transfer has ended.
};

}  // namespace resident::server
