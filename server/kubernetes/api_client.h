// Calls Kubernetes' API server over HTTPS, as a pod's service account.
#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "server/base/mutex.h"

namespace resident::server::kubernetes {

using Json = nlohmann::json;

// A call fails with one of these two, with NOT_PERMITTED, or else with SERVER_UNAVAILABLE.
inline constexpr Reason kNoSuchObject{Code::kNotFound, "NO_SUCH_OBJECT"};
inline constexpr Reason kConflict{Code::kAborted, "CONFLICT"};  // Another write came first.

// Thread-safe.
class ApiClient {
 public:
  // The address is in the environment. `service_account` is the directory with the token, the
  // certificate authority and the namespace. It contacts nobody.
  static Result<std::unique_ptr<ApiClient>> Open(const std::string& service_account);

  ~ApiClient();

  // The path of a resource in the service account's own namespace. `api` is such as "/api/v1".
  std::string OwnPath(std::string_view api, std::string_view resource) const {
    return Cat(api, "/namespaces/", namespace_, "/", resource);
  }

  Result<Json> Get(const std::string& path);
  Result<Json> Create(const std::string& collection, const Json& object);
  Result<Json> Replace(const std::string& path, const Json& object);
  Result<Json> MergePatch(const std::string& path, const Json& patch);

  // Fails with CONFLICT unless the object still has that resource version.
  Status Delete(const std::string& path, const std::string& resource_version);

  // Calls `on_event` for each event, until the API server ends the watch, `timeout` has passed or
  // `on_event` fails.
  using EventHandler = std::function<Status(const Json& event)>;
  Status Watch(const std::string& path, Duration timeout, const EventHandler& on_event);

  // Makes all calls fail soon, and is a signal for the threads that make them.
  const CancellationSource& closing() const { return closing_; }

 private:
  class Connection;
  struct Request;

  ApiClient(std::string url, std::string service_account, std::string own_namespace);

  Result<Json> Call(const Request& request);

  const std::string url_;
  const std::string service_account_;
  const std::string namespace_;
  CancellationSource closing_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ GUARDED_BY(mutex_);
};

// JSON text, in which bytes that are not UTF-8 are replaced.
inline std::string TextOf(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// The current time in RFC 3339, with that many digits after the second.
std::string TimestampNow(int digits = 0);

}  // namespace resident::server::kubernetes
