#include "server/sources/connection.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/release.h"

namespace resident::server {
namespace {

constexpr std::chrono::seconds kConnectTimeout{10};
constexpr std::chrono::seconds kIdleTimeout{30};
constexpr int kCancellationPollMs = 100;

constexpr long kReceiveSize = 256 << 10;  // Small enough to stay in the CPU's cache.
constexpr size_t kMaxBuffered = 64 << 10;

constexpr std::array kTransientCurlErrors = {CURLE_COULDNT_RESOLVE_PROXY,
                                             CURLE_COULDNT_RESOLVE_HOST,
                                             CURLE_COULDNT_CONNECT,
                                             CURLE_SSL_CONNECT_ERROR,
                                             CURLE_OPERATION_TIMEDOUT,
                                             CURLE_GOT_NOTHING,
                                             CURLE_SEND_ERROR,
                                             CURLE_RECV_ERROR,
                                             CURLE_PARTIAL_FILE};

// Returns a parameter of one limit in a RateLimit header, such as t in `"api";r=0;t=55`.
std::optional<uint32_t> LimitParameter(std::string_view limit, std::string_view name) {
  for (const std::string_view parameter : absl::StrSplit(limit, ';')) {
    const std::pair<std::string_view, std::string_view> entry = absl::StrSplit(parameter, '=');
    uint32_t value = 0;
    if (absl::StripAsciiWhitespace(entry.first) == name && absl::SimpleAtoi(entry.second, &value)) {
      return value;
    }
  }
  return std::nullopt;
}

const char* NullIfEmpty(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

}  // namespace

// libcurl's own default is a path in its build environment.
std::string CertificatesFor(const Access& given) {
  if (!given.ca_file.empty()) return given.ca_file;
  for (const char* path : {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return "/etc/ssl/certs/ca-certificates.crt";
}

Connection::Connection(const Access& access, CancellationToken cancellation)
    : access_(access),
      cancellation_(std::move(cancellation)),
      multi_(curl_multi_init(), curl_multi_cleanup),
      easy_(curl_easy_init(), curl_easy_cleanup) {
  CURL* easy = easy_.get();
  if (!easy || !multi_.get()) throw std::bad_alloc();
  curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
  // Each parallel range has a connection and so a TCP window of its own. HTTP/2 would add nothing.
  curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
  curl_easy_setopt(easy, CURLOPT_USERAGENT, Cat("resident/", kRelease).c_str());
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, kConnectTimeout.count());
  curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, kReceiveSize);
  curl_easy_setopt(easy, CURLOPT_CAINFO, CertificatesFor(access).c_str());
  curl_easy_setopt(easy, CURLOPT_NOPROXY, access.no_proxy.c_str());
  curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, &OnHeader);
  curl_easy_setopt(easy, CURLOPT_HEADERDATA, this);
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, &OnData);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, this);
}

Status Connection::Get(const HttpRequest& request) {
  EndRequest();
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
  curl_easy_setopt(easy, request.is_head ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
  curl_easy_setopt(easy, CURLOPT_RANGE, NullIfEmpty(request.range));
  curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(easy, CURLOPT_USERNAME, NullIfEmpty(request.user));
  curl_easy_setopt(easy, CURLOPT_PASSWORD, NullIfEmpty(request.password));
  curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, NullIfEmpty(signing));
  curl_easy_setopt(easy, CURLOPT_HTTPAUTH, signing.empty() ? CURLAUTH_BASIC : CURLAUTH_AWS_SIGV4);
  curl_multi_add_handle(multi_.get(), easy);
  has_headers_ = false;
  RETURN_IF_ERROR(PollUntil([this] { return !buffered_.empty(); }));
  // libcurl reports success if the connection drops in the middle of the headers.
  return has_headers_ ? Status() : CurlFailure(CURLE_PARTIAL_FILE);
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

RetryAfter Connection::retry_after() const {
  const std::string limits = status() == 429 ? header("RateLimit") : "";
  for (const std::string_view limit : absl::StrSplit(limits, ',')) {
    const std::optional<uint32_t> reset = LimitParameter(limit, "t");
    // The header rounds down to whole seconds.
    if (reset && LimitParameter(limit, "r") == 0) return {std::chrono::seconds(*reset + 1L), true};
  }
  curl_off_t seconds = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_RETRY_AFTER, &seconds);
  return {std::chrono::seconds(seconds)};
}

std::optional<uint64_t> Connection::length() const {
  curl_off_t length = -1;
  curl_easy_getinfo(easy_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
  return length < 0 ? std::nullopt : std::optional<uint64_t>(length);
}

Result<size_t> Connection::Receive(std::span<std::byte> bytes) {
  if (!buffered_.empty()) {
    const size_t count =
        buffered_.copy(reinterpret_cast<char*>(bytes.data()), bytes.size(), buffered_offset_);
    buffered_offset_ += count;
    if (buffered_offset_ == buffered_.size())
      buffered_.erase(0, std::exchange(buffered_offset_, 0));
    return count;
  }
  destination_ = bytes;
  if (std::exchange(paused_, false)) curl_easy_pause(easy_.get(), CURLPAUSE_CONT);
  const Status status = PollUntil([&] { return destination_.size() < bytes.size(); });
  const size_t count = bytes.size() - std::exchange(destination_, {}).size();
  return status.transform([count] { return count; });
}

Result<std::string> Connection::ReceiveText(size_t max_size) {
  std::string text;
  std::array<char, 4096> piece{};
  for (size_t count = 1; count > 0 && text.size() < max_size; text.append(piece.data(), count)) {
    ASSIGN_OR_RETURN(count, Receive(std::as_writable_bytes(std::span(piece))));
  }
  return text.substr(0, max_size);
}

void Connection::EndRequest() {
  curl_multi_remove_handle(multi_.get(), easy_.get());
  buffered_.clear();
  buffered_offset_ = 0;
  paused_ = false;
  result_.reset();
}

size_t Connection::OnHeader(char* line, size_t /*one*/, size_t size, void* self) {
  const std::string_view text(line, size);
  bool& has_headers = static_cast<Connection*>(self)->has_headers_;
  // A status line starts the headers again, because a proxy's reply may have come first.
  has_headers = text == "\r\n" || text == "\n" || (has_headers && !text.starts_with("HTTP/"));
  return size;
}

size_t Connection::OnData(char* data, size_t /*one*/, size_t size, void* self) {
  Connection& connection = *static_cast<Connection*>(self);
  connection.paused_ = connection.buffered_.size() >= kMaxBuffered;
  if (connection.paused_) return CURL_WRITEFUNC_PAUSE;
  const size_t count = std::min(size, connection.destination_.size());
  std::copy_n(reinterpret_cast<const std::byte*>(data), count, connection.destination_.data());
  connection.destination_ = connection.destination_.subspan(count);
  connection.buffered_.append(data + count, size - count);
  return size;
}

// Runs the transfer until `done` or the reply's end. An error waits until earlier bytes are read.
Status Connection::PollUntil(const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + kIdleTimeout;
  while (!cancellation_.stop_requested()) {
    int count = 0;
    curl_multi_perform(multi_.get(), &count);
    if (const CURLMsg* end = curl_multi_info_read(multi_.get(), &count)) result_ = end->data.result;
    if (done() || result_ == CURLE_OK) return {};
    if (result_) return CurlFailure(*result_);
    if (std::chrono::steady_clock::now() > deadline) {
      return Fail(kSourceUnavailable, "no data arrived for ", kIdleTimeout.count(), " seconds");
    }
    curl_multi_poll(multi_.get(), nullptr, 0, kCancellationPollMs, nullptr);
  }
  return Cancelled();
}

// Uses libcurl's short messages, because its detailed ones may quote a password.
Failure Connection::CurlFailure(int code) const {
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    return Fail(kSourceUnreadable, "its certificate is expired, for another host, or from an ",
                "unknown authority. SSL_CERT_FILE names the authorities to trust");
  }
  const std::string cause = code == CURLE_PARTIAL_FILE ? "the connection was dropped"
                                                       : curl_easy_strerror(CURLcode(code));
  return Fail(
      std::ranges::contains(kTransientCurlErrors, code) ? kSourceUnavailable : kSourceUnreadable,
      cause);
}

}  // namespace resident::server
