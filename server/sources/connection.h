#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "common/access.h"
#include "common/error.h"
#include "common/owned.h"

struct curl_slist;

namespace resident::server {

struct HttpRequest {
  std::string url;
  std::string range;  // "FIRST-LAST", or empty for everything.
  std::vector<std::string> headers;
  std::string user;
  std::string password;
  std::string aws_region;  // If set, the user and password sign the request, and are not sent.
};

// HTTP through libcurl, one GET at a time, which the caller's reads drive. It follows no redirect.
// A failure is SOURCE_UNAVAILABLE if another try may help. Its message is the bare cause, and has
// nothing of the request in it. Not thread-safe.
class Connection {
 public:
  Connection(const Access& access, std::stop_token stop);
  Connection(const Connection&) = delete;
  ~Connection() { Finish(); }

  // Waits for the head of the reply.
  Status Get(const HttpRequest& request);

  // These describe the reply. A text that it lacks is empty.
  long status() const;
  std::string header(const char* name) const;
  std::string redirect() const;
  std::chrono::seconds retry_after() const;
  std::optional<uint64_t> length() const;

  // Waits for some of the body's next bytes, and returns how many. Zero at its end.
  Result<size_t> Receive(std::span<std::byte> bytes);

  // The rest of the body, or its next `most` bytes.
  Result<std::string> ReceiveText(size_t most);

  // Gives up on the rest of the reply. If there was none, the socket stays open for the next.
  void Finish();

 private:
  static size_t OnHeader(char* line, size_t, size_t size, void* self);
  static size_t OnData(char* data, size_t, size_t size, void* self);
  Status DriveUntil(const std::function<bool()>& done);
  Failure Broken(int code) const;

  const Access& access_;
  const std::stop_token stop_;
  const Owned<void*> multi_;
  const Owned<void*> easy_;
  Owned<curl_slist*> headers_;

  std::span<std::byte> wanted_;  // What the read in progress has yet to get.
  std::string early_;            // What has come before it was wanted,
  size_t early_taken_ = 0;       // of which this much has been read since.
  bool has_head_ = false;
  bool paused_ = false;
  std::optional<int> outcome_;
};

}  // namespace resident::server
