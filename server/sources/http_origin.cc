#include "server/sources/http_origin.h"

#include <algorithm>
#include <array>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace resident::server {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr int kMaxRedirects = 10;
constexpr size_t kMaxErrorBodySize = 1 << 20;

struct RetryLimit {
  int tries;
  seconds time;
};
constexpr RetryLimit kRetryLimit{8, seconds(60)};
// A host that has never replied is more likely a wrong address than an outage.
constexpr RetryLimit kFirstContactRetryLimit{3, seconds(10)};
constexpr seconds kLongestRateLimit{600};  // The Hub's windows last five minutes.
constexpr milliseconds kFirstPause{100};
constexpr milliseconds kLongestRetryPause{4000};

// The statuses that Amazon's SDKs and huggingface_hub both retry. S3's codes apply at any status.
constexpr std::array kTransientStatuses = {408, 429, 500, 502, 503, 504};
constexpr auto kTransientS3Codes = std::to_array<std::string_view>(
    {"RequestTimeout", "SlowDown", "Throttling", "ThrottlingException", "RequestThrottled"});

// Only the code is taken from an error's body, since the rest may echo the request's credentials.
std::string ErrorCode(const Connection& reply, std::string_view body) {
  const size_t tag = body.find("<Code>");
  std::string code = tag == std::string_view::npos ? reply.header("X-Error-Code")
                                                   : std::string(body.substr(tag + 6, 40));
  code.erase(std::ranges::find_if_not(code, absl::ascii_isalnum), code.end());
  return code;
}

}  // namespace

HttpOrigin::PooledConnection HttpOrigin::AcquireConnection() {
  std::unique_ptr<Connection> connection;
  if (const MutexLock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!connection) connection = std::make_unique<Connection>(options_.access, cancellation());
  return {std::move(connection), [this](std::unique_ptr<Connection> used) {
            used->EndRequest();
            const MutexLock lock(mutex_);
            idle_.push_back(std::move(used));
          }};
}

Result<std::string> HttpOrigin::Get(Connection& connection, const std::string& url,
                                    const std::string& range) {
  if (options_.aws && !is_public_) return GetAsServer(connection, {url, range});
  const Access& access = options_.access;
  return Follow(connection, {url, range}, {access.key_id, access.secret_key, access.token});
}

// A public object stays readable although the server's identity is broken or has no right to it.
Result<std::string> HttpOrigin::GetAsServer(Connection& connection, const HttpRequest& request) {
  const auto sign_with = [&](const AwsKeys& keys) { return Follow(connection, request, keys); };
  const auto is_denied = [](const auto& result) {
    return !result && result.error().Is(kSourceDenied);
  };
  const Result<AwsKeys> keys = options_.aws->Keys(cancellation());
  Result<std::string> found = keys.and_then(sign_with);
  if (keys && is_denied(found)) {
    const Result<AwsKeys> renewed = options_.aws->RenewKeys(cancellation());
    if (renewed != *keys) found = renewed.and_then(sign_with);
  }
  if (!is_denied(found)) return found;
  Result<std::string> without_keys = Follow(connection, request, {});
  if (without_keys) is_public_ = true;
  return is_denied(without_keys) ? found : without_keys;
}

Result<HttpOrigin::Resolution> HttpOrigin::Resolve(Connection& connection, const std::string& url,
                                                   bool is_head) {
  Resolution resolution;
  const auto note = [&](const std::string& next) {
    for (const auto& [field, name] :
         {std::pair(&resolution.commit, "X-Repo-Commit"), {&resolution.blob, "X-Linked-Etag"}}) {
      if (field->empty()) *field = absl::StrReplaceAll(connection.header(name), {{"\"", ""}});
    }
    const std::optional<UrlParts> parts = UrlParts::Parse(next);
    if (parts && parts->origin != base_url_.origin) resolution.target = next;
    return resolution.target.empty();
  };
  RETURN_IF_ERROR(Follow(connection, {.url = url, .is_head = is_head}, {}, note));
  return resolution;
}

Result<std::string> HttpOrigin::Follow(Connection& connection, HttpRequest request,
                                       const AwsKeys& keys, const OnReply& on_reply) {
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    const std::optional<UrlParts> parts = UrlParts::Parse(request.url);
    if (!parts ||
        (base_url_.origin.starts_with("https:") && !parts->origin.starts_with("https:"))) {
      return Fail(kSourceUnreadable, "it redirects to a URL that is not https");
    }
    RETURN_IF_ERROR(options_.prefixes.Check(*parts));
    const Status sent = connection.Get(WithCredentials(request, *parts, keys));
    const long status = connection.status();
    if (status != 0) has_replied_ = true;
    RETURN_IF_ERROR(sent);
    if (status != 200 && status != 206 && status != 416) {
      // libcurl reports a redirect's target only after the body has been read.
      ASSIGN_OR_RETURN(const std::string body, connection.ReceiveText(kMaxErrorBodySize));
      if (connection.redirect().empty()) return ErrorFromReply(connection, body);
    }
    const std::string next = status / 100 == 3 ? connection.redirect() : "";
    if ((on_reply && !on_reply(next)) || next.empty()) return request.url;
    request.url = next;
  }
  return Fail(kSourceUnreadable, "it redirects more than ", kMaxRedirects, " times");
}

Status HttpOrigin::Retry(const std::string& path, const Attempt& attempt) {
  thread_local std::minstd_rand random(std::random_device{}());
  auto since = std::chrono::steady_clock::now();
  uint64_t seen = progress_;
  milliseconds pause = kFirstPause;
  for (int tries = 1;; ++tries, pause = std::min(2 * pause, kLongestRetryPause)) {
    RetryAfter asked;
    const Status status = attempt(asked);
    const seconds retry_after = asked.pause;
    if (status || status.error().Is(kSourceChanged) || status.error().Is(kCancelled)) return status;
    const Error& error = status.error();
    const std::string message = Cat("cannot read ", Quote(path), ": ", error.message);
    if (!error.Is(kSourceUnavailable)) return Reword(error, message, ".");

    const auto now = std::chrono::steady_clock::now();
    if (const uint64_t progress = progress_; std::exchange(seen, progress) != progress) {
      since = now;
      tries = 1;
    }
    const RetryLimit limit = has_replied_ ? kRetryLimit : kFirstContactRetryLimit;
    if (asked.ends_rate_limit) {
      const std::string limited = Cat(message, ", because a rate limit is used up for another ",
                                      retry_after.count(), " s. ", RateLimitAdvice());
      if (retry_after > kLongestRateLimit || tries == limit.tries) return Reword(error, limited);
      since = now + retry_after;
      if (reported_until_.exchange(since) < now && options_.on_rate_limit) {
        options_.on_rate_limit(limited);
      }
    } else if (retry_after > limit.time) {
      return Reword(error, message, ". Try again in ", retry_after.count(), " s.");
    }
    if (tries == limit.tries || now + retry_after > since + limit.time) {
      return Reword(error, message, ", after ", tries, tries == 1 ? " try" : " tries",
                    ". Check the address and the network, or try again later.");
    }
    const milliseconds jitter(random() % (pause.count() / 2));
    if (!SleepFor(retry_after + pause - jitter, cancellation())) return Cancelled();
  }
}

Result<Quota::Charge> HttpOrigin::ChargeUnsized(uint64_t bytes) {
  if (auto charge = unsized_bytes_.TryCharge(bytes)) return *std::move(charge);
  return Fail(kOutOfMemory, "the source has sent more than ", ByteSize(unsized_bytes_.limit()),
              " without a Content-Length, which is more than may be loaded. Serve it with a ",
              "length, download it to a file, or raise the memory budget or quota");
}

HttpRequest HttpOrigin::WithCredentials(HttpRequest request, const UrlParts& url,
                                        const AwsKeys& keys) const {
  const Access& access = options_.access;
  request.url = url.Join();
  if (url.origin != base_url_.origin) return request;
  if (kind_ == OriginKind::kS3 && !keys.key_id.empty()) {
    request.user = keys.key_id;
    request.password = keys.secret_key;
    request.aws_region = access.region.empty() ? "us-east-1" : access.region;
    if (!keys.token.empty()) request.headers.push_back("x-amz-security-token: " + keys.token);
    if (access.requester_pays) request.headers.emplace_back("x-amz-request-payer: requester");
  } else if (kind_ != OriginKind::kS3 && !access.token.empty()) {
    request.headers = {"Authorization: Bearer " + access.token};
  } else {
    request.user = base_url_.user;
    request.password = base_url_.password;
  }
  return request;
}

Failure HttpOrigin::ErrorFromReply(Connection& reply, const std::string& body) const {
  const long status = reply.status();
  const std::string code = ErrorCode(reply, body);
  const std::string answer = Cat("the HTTP status was ", status, code.empty() ? "" : " ", code);
  if (std::ranges::contains(kTransientStatuses, status) ||
      std::ranges::contains(kTransientS3Codes, code)) {
    return Fail(kSourceUnavailable, answer);
  }
  if (status == 404 || status == 410) {
    return Fail(kSourceNotFound, answer, ". Check its name",
                kind_ == OriginKind::kHub ? "" : R"(, and add "/" if it is a directory)");
  }
  const bool bad_token = code == "ExpiredToken" || code == "InvalidToken";
  if (code == "PathStyleRequestNotAllowed" || code == "SecondLevelDomainForbidden") {
    return Fail(kSourceUnreadable, answer, ". Set AWS_S3_ADDRESSING_STYLE=virtual");
  }
  if (status == 401 || status == 403 || bad_token)
    return Fail(
        kSourceDenied, answer, CredentialsAdvice(),
        code == "GatedRepo" ? ". The repository's page has a form to request access"
        : kind_ == OriginKind::kS3 && code == "AccessDenied" && !options_.access.requester_pays
            ? ". A Requester Pays bucket needs AWS_REQUEST_PAYER=requester"
            : "");
  const std::string region = reply.header("x-amz-bucket-region");
  return Fail(
      kSourceUnreadable, answer,
      region.empty() ? "" : Cat(". Set AWS_REGION to the bucket's region, ", Quote(region)));
}

std::string HttpOrigin::CredentialsAdvice() const {
  if (options_.aws) {
    return ". Check its name, and that the server's own AWS identity may read it. The server does "
           "not use a caller's AWS_PROFILE, only its AWS_ACCESS_KEY_ID";
  }
  const bool sent =
      options_.access.has_credentials() || !base_url_.user.empty() || !base_url_.query.empty();
  if (sent) return ". Check its name, and that the credentials are current and allow it";
  const char* how = std::array{"Put the credentials in the URL",
                               "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                               "Set HF_TOKEN or run `hf auth login`"}[std::to_underlying(kind_)];
  return Cat(". Either its name is wrong or it needs credentials, which a server forgets when it ",
             "stops. ", how, ", and register it again");
}

std::string HttpOrigin::RateLimitAdvice() const {
  return kind_ == OriginKind::kHub && !options_.access.has_credentials()
             ? "Set HF_TOKEN for a higher limit."
             : "Other programs with the same credentials or address share the limit.";
}

}  // namespace resident::server
