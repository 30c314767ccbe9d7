#include "server/sources/http_origin.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <random>

#include "absl/strings/ascii.h"

namespace resident::server {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr int kMaxRedirects = 10;
constexpr size_t kMaxErrorBodySize = 1 << 20;

struct Perseverance {
  int tries;
  seconds time;
};
constexpr Perseverance kAfterAnAnswer{8, seconds(60)};
constexpr Perseverance kBeforeAnyAnswer{3, seconds(10)};  // More likely a mistake than an outage.
constexpr milliseconds kFirstPause{100};
constexpr milliseconds kLongestRetryPause{4000};

// What both Amazon's SDKs and huggingface_hub try again, and S3's codes for it with other statuses.
constexpr std::array kPassingStatuses = {408, 429, 500, 502, 503, 504};
constexpr auto kPassingCodes = std::to_array<std::string_view>(
    {"RequestTimeout", "SlowDown", "Throttling", "ThrottlingException", "RequestThrottled"});

// The rest of an error's body is never shown, since it may repeat the request's credentials.
std::string ErrorCode(const Connection& reply, std::string_view body) {
  const size_t tag = body.find("<Code>");
  std::string code = tag == std::string_view::npos ? reply.header("X-Error-Code")
                                                   : std::string(body.substr(tag + 6, 40));
  code.erase(std::ranges::find_if_not(code, absl::ascii_isalnum), code.end());
  return code;
}

}  // namespace

HttpOrigin::Borrowed HttpOrigin::Borrow() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<Connection>(access_, stop_));
  Borrowed borrowed(std::move(idle_.back()), [this](std::unique_ptr<Connection> used) {
    used->Finish();
    const std::scoped_lock returning(mutex_);
    idle_.push_back(std::move(used));
  });
  idle_.pop_back();
  return borrowed;
}

Result<std::string> HttpOrigin::Get(Connection& connection, std::string url,
                                    const std::string& range) {
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    const std::optional<UrlParts> parts = UrlParts::Parse(url);
    if (!parts || (home_.origin.starts_with("https:") && !parts->origin.starts_with("https:"))) {
      return Fail(kSourceUnreadable, "it redirects to a URL that is not https");
    }
    RETURN_IF_ERROR(prefixes_.Check(*parts));
    HttpRequest request = Authorized(*parts);
    request.range = range;
    const Status sent = connection.Get(request);
    const long status = connection.status();
    if (status != 0) answered_ = true;
    RETURN_IF_ERROR(sent);
    if (status == 200 || status == 206 || status == 416) return url;
    // libcurl tells where a redirect leads only at the end of its body.
    ASSIGN_OR_RETURN(const std::string body, connection.ReceiveText(kMaxErrorBodySize));
    url = connection.redirect();
    if (url.empty()) return Refusal(connection, body);
  }
  return Fail(kSourceUnreadable, "it redirects more than ", kMaxRedirects, " times");
}

Status HttpOrigin::Retry(const std::string& path, const Attempt& attempt) {
  thread_local std::minstd_rand random(std::random_device{}());
  auto since = std::chrono::steady_clock::now();
  uint64_t seen = progress_;
  milliseconds pause = kFirstPause;
  for (int tries = 1;; ++tries, pause = std::min(2 * pause, kLongestRetryPause)) {
    seconds asked{};
    const Status status = attempt(asked);
    if (status || status.error().Is(kSourceChanged)) return status;
    const Error& error = status.error();
    const std::string message = Cat("cannot read ", Quote(path), ": ", error.message);
    if (!error.Is(kSourceUnavailable)) return Reword(error, message, ".");

    const auto now = std::chrono::steady_clock::now();
    if (const uint64_t progress = progress_; std::exchange(seen, progress) != progress) {
      since = now;
      tries = 1;
    }
    const Perseverance limit = answered_ ? kAfterAnAnswer : kBeforeAnyAnswer;
    if (asked > limit.time) return Reword(error, message, ". Try again in ", asked.count(), " s.");
    if (tries == limit.tries || now + asked > since + limit.time) {
      return Reword(error, message, ", after ", tries, tries == 1 ? " try" : " tries",
                    ". Check the address and the network, or try again later.");
    }
    const milliseconds jitter(random() % (pause.count() / 2));
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any().wait_for(lock, stop_, asked + pause - jitter,
                                           [] { return false; });
  }
}

HttpRequest HttpOrigin::Authorized(const UrlParts& url) const {
  HttpRequest request{.url = url.Join()};
  if (url.origin != home_.origin) return request;
  if (service_ == Service::kS3 && !access_.key_id.empty()) {
    request.user = access_.key_id;
    request.password = access_.secret_key;
    request.aws_region = access_.region.empty() ? "us-east-1" : access_.region;
    if (!access_.token.empty()) request.headers = {"x-amz-security-token: " + access_.token};
  } else if (service_ != Service::kS3 && !access_.token.empty()) {
    request.headers = {"Authorization: Bearer " + access_.token};
  } else {
    request.user = home_.user;
    request.password = home_.password;
  }
  return request;
}

Failure HttpOrigin::Refusal(Connection& reply, const std::string& body) const {
  const long status = reply.status();
  const std::string code = ErrorCode(reply, body);
  const std::string answer = Cat("the answer was ", status, code.empty() ? "" : " ", code);
  if (std::ranges::contains(kPassingStatuses, status) ||
      std::ranges::contains(kPassingCodes, code)) {
    return Fail(kSourceUnavailable, answer);
  }
  if (status == 404 || status == 410) return Fail(kSourceNotFound, answer, Advice(false));
  const bool bad_token = code == "ExpiredToken" || code == "InvalidToken";
  if (status == 401 || status == 403 || bad_token) return Fail(kSourceDenied, answer, Advice(true));
  const std::string region = reply.header("x-amz-bucket-region");
  return Fail(kSourceUnreadable, answer,
              region.empty() ? "" : Cat(". Set AWS_REGION to the bucket's, ", Quote(region)));
}

std::string HttpOrigin::Advice(bool denied) const {
  if (!denied)
    return Cat(". Check its name",
               service_ == Service::kHub ? "" : R"(, and add "/" if it is a directory)");
  const bool sent = access_.has_credentials() || !home_.user.empty() || !home_.query.empty();
  if (sent) return ". Check its name, and that the credentials are current and allow it";
  const char* how =
      std::array{"Give a URL that has them", "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                 "Set HF_TOKEN or run `hf auth login`"}[std::to_underlying(service_)];
  return Cat(". Either its name is wrong or it needs credentials, which a server forgets when it ",
             "stops. ", how, ", and register it again");
}

}  // namespace resident::server
