#include "server/sources/connection.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "common/release.h"

namespace resident::server {
namespace {

constexpr std::chrono::seconds kConnectLimit{10};
constexpr std::chrono::seconds kSilenceLimit{30};
constexpr int kStopCheckMs = 100;

constexpr long kReceiveSize = 256 << 10;  // It stays in the core's cache until it is copied.
constexpr size_t kMostEarly = 64 << 10;

constexpr std::array kPassingFaults = {CURLE_COULDNT_RESOLVE_PROXY,
                                       CURLE_COULDNT_RESOLVE_HOST,
                                       CURLE_COULDNT_CONNECT,
                                       CURLE_SSL_CONNECT_ERROR,
                                       CURLE_OPERATION_TIMEDOUT,
                                       CURLE_GOT_NOTHING,
                                       CURLE_SEND_ERROR,
                                       CURLE_RECV_ERROR,
                                       CURLE_PARTIAL_FILE};

// libcurl's own default is a path in the environment that it was built in.
const char* SystemCertificates() {
  for (const char* path : {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return "/etc/ssl/certs/ca-certificates.crt";
}

const char* NullIfEmpty(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

}  // namespace

Connection::Connection(const Access& access, std::stop_token stop)
    : access_(access),
      stop_(std::move(stop)),
      multi_(curl_multi_init(), curl_multi_cleanup),
      easy_(curl_easy_init(), curl_easy_cleanup) {
  CURL* easy = easy_.get();
  if (!easy || !multi_.get()) throw std::bad_alloc();
  curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
  // Ranges go side by side in order to have a TCP window each, which HTTP/2 would add nothing to.
  curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
  curl_easy_setopt(easy, CURLOPT_USERAGENT, Cat("resident/", kRelease).c_str());
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, kConnectLimit.count());
  curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, kReceiveSize);
  curl_easy_setopt(easy, CURLOPT_CAINFO,
                   access.ca_file.empty() ? SystemCertificates() : access.ca_file.c_str());
  curl_easy_setopt(easy, CURLOPT_NOPROXY, access.no_proxy.c_str());
  curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, &OnHeader);
  curl_easy_setopt(easy, CURLOPT_HEADERDATA, this);
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, &OnData);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, this);
}

Status Connection::Get(const HttpRequest& request) {
  Finish();
  curl_slist* headers = nullptr;
  for (const std::string& line : request.headers)
    headers = curl_slist_append(headers, line.c_str());
  headers_ = {headers, curl_slist_free_all};
  const std::string signing =
      request.aws_region.empty() ? "" : Cat("aws:amz:", request.aws_region, ":s3");
  const bool secure = request.url.starts_with("https:");

  CURL* easy = easy_.get();
  curl_easy_setopt(easy, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(easy, CURLOPT_PROXY,
                   (secure ? access_.https_proxy : access_.http_proxy).c_str());
  curl_easy_setopt(easy, CURLOPT_RANGE, NullIfEmpty(request.range));
  curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(easy, CURLOPT_USERNAME, NullIfEmpty(request.user));
  curl_easy_setopt(easy, CURLOPT_PASSWORD, NullIfEmpty(request.password));
  curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, NullIfEmpty(signing));
  curl_easy_setopt(easy, CURLOPT_HTTPAUTH, signing.empty() ? CURLAUTH_BASIC : CURLAUTH_AWS_SIGV4);
  curl_multi_add_handle(multi_.get(), easy);
  has_head_ = false;
  RETURN_IF_ERROR(DriveUntil([this] { return !early_.empty(); }));
  return has_head_ ? Status() : Broken(CURLE_PARTIAL_FILE);  // libcurl takes half a head for all.
}

long Connection::status() const {
  long status = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::string Connection::header(const char* name) const {
  curl_header* found = nullptr;
  const CURLHcode code = curl_easy_header(easy_.get(), name, 0, CURLH_HEADER, -1, &found);
  return code == CURLHE_OK ? found->value : "";
}

std::string Connection::redirect() const {
  char* url = nullptr;
  curl_easy_getinfo(easy_.get(), CURLINFO_REDIRECT_URL, &url);
  return url ? url : "";
}

std::chrono::seconds Connection::retry_after() const {
  curl_off_t seconds = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_RETRY_AFTER, &seconds);
  return std::chrono::seconds(seconds);
}

std::optional<uint64_t> Connection::length() const {
  curl_off_t length = -1;
  curl_easy_getinfo(easy_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
  return length < 0 ? std::nullopt : std::optional<uint64_t>(length);
}

Result<size_t> Connection::Receive(std::span<std::byte> bytes) {
  if (!early_.empty()) {
    const size_t count =
        early_.copy(reinterpret_cast<char*>(bytes.data()), bytes.size(), early_taken_);
    early_taken_ += count;
    if (early_taken_ == early_.size()) early_.erase(0, std::exchange(early_taken_, 0));
    return count;
  }
  wanted_ = bytes;
  if (std::exchange(paused_, false)) curl_easy_pause(easy_.get(), CURLPAUSE_CONT);
  const Status status = DriveUntil([&] { return wanted_.size() < bytes.size(); });
  const size_t count = bytes.size() - std::exchange(wanted_, {}).size();
  return status.transform([count] { return count; });
}

Result<std::string> Connection::ReceiveText(size_t most) {
  std::string text;
  std::array<char, 4096> piece{};
  for (size_t count = 1; count > 0 && text.size() < most; text.append(piece.data(), count)) {
    ASSIGN_OR_RETURN(count, Receive(std::as_writable_bytes(std::span(piece))));
  }
  return text.substr(0, most);
}

void Connection::Finish() {
  curl_multi_remove_handle(multi_.get(), easy_.get());
  early_.clear();
  early_taken_ = 0;
  paused_ = false;
  outcome_.reset();
}

size_t Connection::OnHeader(char* line, size_t /*one*/, size_t size, void* self) {
  const std::string_view text(line, size);
  bool& has_head = static_cast<Connection*>(self)->has_head_;  // A proxy's may have come first.
  has_head = text == "\r\n" || text == "\n" || (has_head && !text.starts_with("HTTP/"));
  return size;
}

size_t Connection::OnData(char* data, size_t /*one*/, size_t size, void* self) {
  Connection& to = *static_cast<Connection*>(self);
  to.paused_ = to.early_.size() >= kMostEarly;
  if (to.paused_) return CURL_WRITEFUNC_PAUSE;
  const size_t count = std::min(size, to.wanted_.size());
  std::copy_n(reinterpret_cast<const std::byte*>(data), count, to.wanted_.data());
  to.wanted_ = to.wanted_.subspan(count);
  to.early_.append(data + count, size - count);
  return size;
}

// Or until the reply has ended. Bytes that came before a fault are handed over before it is.
Status Connection::DriveUntil(const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + kSilenceLimit;
  while (!stop_.stop_requested()) {
    int count = 0;
    curl_multi_perform(multi_.get(), &count);
    if (const CURLMsg* end = curl_multi_info_read(multi_.get(), &count))
      outcome_ = end->data.result;
    if (done() || outcome_ == CURLE_OK) return {};
    if (outcome_) return Broken(*outcome_);
    if (std::chrono::steady_clock::now() > deadline) {
      return Fail(kSourceUnavailable, "nothing came for ", kSilenceLimit.count(), " seconds");
    }
    curl_multi_poll(multi_.get(), nullptr, 0, kStopCheckMs, nullptr);
  }
  return Fail(kServerUnavailable, "the server is stopping");
}

// libcurl has longer messages too, but those may quote a password.
Failure Connection::Broken(int code) const {
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    return Fail(kSourceUnreadable, "its certificate is expired, for another host, or from an ",
                "unknown authority. SSL_CERT_FILE names the authorities to trust");
  }
  const std::string cause = code == CURLE_PARTIAL_FILE ? "the connection was dropped"
                                                       : curl_easy_strerror(CURLcode(code));
  return Fail(std::ranges::contains(kPassingFaults, code) ? kSourceUnavailable : kSourceUnreadable,
              cause);
}

}  // namespace resident::server
