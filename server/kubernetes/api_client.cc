#include "server/kubernetes/api_client.h"

#include <curl/curl.h>

#include <array>
#include <cstdlib>

#include "absl/time/clock.h"
#include "common/owned.h"
#include "common/quantity.h"
#include "common/release.h"
#include "server/config/config_file.h"

namespace resident::server::kubernetes {
namespace {

constexpr std::chrono::seconds kCallTimeout{10};
constexpr long kConnectTimeoutSeconds = 5;

Result<std::string> ReadAccountFile(const std::string& directory, const char* name) {
  const Result<std::string> text = ReadConfig(Cat(directory, "/", name));
  if (text) return std::string(Trimmed(*text));
  return Fail(kServerUnavailable, "cannot read the service account's ", name, ": ",
              text.error().message);
}

Failure FailureOf(long code, const Json& status) {
  const Reason& reason = code == 404                  ? kNoSuchObject
                         : code == 409                ? kConflict
                         : code == 401 || code == 403 ? kNotPermitted
                                                      : kServerUnavailable;
  return Fail(reason, "the Kubernetes API server answered ", code, ": ",
              Printable(status.is_object() ? status.value("message", "") : "", 1024));
}

}  // namespace

struct ApiClient::Request {
  const char* method;
  std::string path;
  std::string body;
  Duration timeout = kCallTimeout;
  const EventHandler* on_event = nullptr;
};

// One connection, which is kept open between requests.
class ApiClient::Connection {
 public:
  explicit Connection(const ApiClient& client) : client_(client) {
    CURL* easy = easy_.get();
    if (!easy || !multi_.get()) throw std::bad_alloc();
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "https");
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, Cat("resident/", kRelease).c_str());
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(easy, CURLOPT_CAINFO, (client.service_account_ + "/ca.crt").c_str());
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, kConnectTimeoutSeconds);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, error_.data());
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, &OnData);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, this);
  }

  Result<Json> Call(const Request& request) {
    ASSIGN_OR_RETURN(const Owned<curl_slist*> headers, HeadersOf(request));
    CURL* easy = easy_.get();
    curl_easy_setopt(easy, CURLOPT_URL, (client_.url_ + request.path).c_str());
    curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L);
    if (!request.body.empty()) curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request.body.c_str());
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request.method);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS,
                     static_cast<long>(request.timeout / std::chrono::milliseconds(1)));
    RETURN_IF_ERROR(Transfer(request.on_event));

    Json reply = Json::parse(std::exchange(received_, ""), nullptr, /*allow_exceptions=*/false);
    if (is_success() && (reply.is_object() || request.on_event)) return reply;
    return FailureOf(code(), reply);
  }

 private:
  static size_t OnData(char* data, size_t /*one*/, size_t size, Connection* connection) {
    connection->received_.append(data, size);
    return size;
  }

  // The kubelet replaces the token every hour or so.
  Result<Owned<curl_slist*>> HeadersOf(const Request& request) const {
    ASSIGN_OR_RETURN(const std::string token, ReadAccountFile(client_.service_account_, "token"));
    const bool is_patch = request.method == std::string_view("PATCH");
    curl_slist* headers = nullptr;
    for (const std::string& line :
         {"Authorization: Bearer " + token, std::string("Accept: application/json"),
          Cat("Content-Type: application/", is_patch ? "merge-patch+json" : "json")}) {
      headers = curl_slist_append(headers, line.c_str());
    }
    return Owned<curl_slist*>(headers, curl_slist_free_all);
  }

  Status Transfer(const EventHandler* on_event) {
    CURLM* multi = multi_.get();
    received_.clear();
    error_[0] = 0;
    curl_multi_add_handle(multi, easy_.get());
    const Owned<CURL*> added(easy_.get(),
                             [multi](CURL* easy) { curl_multi_remove_handle(multi, easy); });
    const CancellationToken closing = client_.closing_.token();
    const std::stop_callback on_close(closing, [multi] { curl_multi_wakeup(multi); });
    for (int running = 0;; curl_multi_poll(multi, nullptr, 0, INT_MAX, nullptr)) {
      RETURN_IF_ERROR(CheckNotCancelled(closing));
      curl_multi_perform(multi, &running);
      if (on_event && is_success()) RETURN_IF_ERROR(DeliverLines(*on_event));
      if (running == 0) break;
    }
    int left = 0;
    const CURLMsg* done = curl_multi_info_read(multi, &left);
    if (done && done->data.result == CURLE_OK) return {};
    return Fail(kServerUnavailable, "cannot reach the Kubernetes API server: ", error_.data());
  }

  // Each line of a watch is one event.
  Status DeliverLines(const EventHandler& on_event) {
    size_t start = 0;
    for (size_t end = 0; (end = received_.find('\n', start)) != std::string::npos;
         start = end + 1) {
      RETURN_IF_ERROR(
          on_event(Json::parse(std::string_view(received_).substr(start, end - start))));
    }
    received_.erase(0, start);
    return {};
  }

  long code() const {
    long code = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  bool is_success() const { return code() / 100 == 2; }

  const ApiClient& client_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::string received_;
  const Owned<CURLM*> multi_{curl_multi_init(), curl_multi_cleanup};
  const Owned<CURL*> easy_{curl_easy_init(), curl_easy_cleanup};
};

Result<std::unique_ptr<ApiClient>> ApiClient::Open(const std::string& service_account) {
  const char* host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* port = std::getenv("KUBERNETES_SERVICE_PORT");
  if (!host || !port) {
    return Fail(kInvalidArgument,
                "the cluster has `kubernetes: true`, but KUBERNETES_SERVICE_HOST and "
                "KUBERNETES_SERVICE_PORT are not set. Run the server in a pod.");
  }
  ASSIGN_OR_RETURN(std::string own_namespace, ReadAccountFile(service_account, "namespace"));
  return std::unique_ptr<ApiClient>(new ApiClient("https://" + JoinHostAndPort(host, port),
                                                  service_account, std::move(own_namespace)));
}

ApiClient::ApiClient(std::string url, std::string service_account, std::string own_namespace)
    : url_(std::move(url)),
      service_account_(std::move(service_account)),
      namespace_(std::move(own_namespace)) {}

ApiClient::~ApiClient() = default;

Result<Json> ApiClient::Get(const std::string& path) { return Call({"GET", path}); }

Result<Json> ApiClient::Create(const std::string& collection, const Json& object) {
  return Call({"POST", collection, TextOf(object)});
}

Result<Json> ApiClient::Replace(const std::string& path, const Json& object) {
  return Call({"PUT", path, TextOf(object)});
}

Result<Json> ApiClient::MergePatch(const std::string& path, const Json& patch) {
  return Call({"PATCH", path, TextOf(patch)});
}

Status ApiClient::Delete(const std::string& path, const std::string& resource_version) {
  const Json options = {{"preconditions", {{"resourceVersion", resource_version}}}};
  const Result<Json> deleted = Call({"DELETE", path, TextOf(options)});
  return deleted || deleted.error().Is(kNoSuchObject) ? Status() : Failure(deleted.error());
}

Status ApiClient::Watch(const std::string& path, Duration timeout, const EventHandler& on_event) {
  RETURN_IF_ERROR(Call({"GET", path, "", timeout, &on_event}));
  return {};
}

Result<Json> ApiClient::Call(const Request& request) {
  std::unique_ptr<Connection> connection;
  {
    const MutexLock lock(mutex_);
    if (!idle_.empty()) {
      connection = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!connection) connection = std::make_unique<Connection>(*this);
  Result<Json> reply = connection->Call(request);
  const MutexLock lock(mutex_);
  idle_.push_back(std::move(connection));
  return reply;
}

std::string TimestampNow(int digits) {
  return absl::FormatTime(Cat("%Y-%m-%dT%H:%M:%E", digits, "SZ"), absl::Now(), absl::UTCTimeZone());
}

}  // namespace resident::server::kubernetes
