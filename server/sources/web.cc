#include "server/sources/web.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "server/sources/remote_file.h"

namespace resident::server {
namespace {

// Every file in the folder gets the URL's query, since one signature may cover a whole directory.
class WebFolder final : public Folder {
 public:
  // `url` is the URL of the folder or of a file in it.
  WebFolder(std::string path, std::shared_ptr<HttpOrigin> origin, UrlParts url)
      : Folder(std::move(path)), origin_(std::move(origin)), url_(std::move(url)) {}

  std::string file_name() const {
    return PercentDecoded(url_.path.substr(url_.path.rfind('/') + 1));
  }

  Result<FilePtr> Open(const std::string& name) const override {
    UrlParts url = url_;  // A signature covers the exact spelling, so the given path is kept.
    if (name != file_name())
      url.path = url.path.substr(0, url.path.rfind('/') + 1) + EncodePath(name);
    return OpenRemoteFile(origin_, path() + name, url.Join());
  }

  // A denial may mean a missing file: S3 replies so to callers who may not list the bucket.
  Result<std::vector<std::string>> List(std::span<const std::string_view> likely) const override {
    std::optional<Error> first_error;
    for (const std::string_view name : likely) {
      const Result<FilePtr> file = Open(std::string(name));
      if (file) return std::vector{std::string(name)};
      if (!file.error().Is(kSourceNotFound) && !file.error().Is(kSourceDenied)) {
        return Failure(file.error());
      }
      if (!first_error) first_error = file.error();
    }
    if (first_error && first_error->Is(kSourceDenied)) return Failure(*first_error);
    return std::vector<std::string>();
  }

  bool can_be_listed() const override { return false; }
  bool is_remote() const override { return true; }

 private:
  const std::shared_ptr<HttpOrigin> origin_;
  const UrlParts url_;
};

// `path` is the URL as messages show it.
Place PlaceOf(const std::string& path, OriginKind kind, const UrlParts& url,
              const FetchOptions& options) {
  auto folder = std::make_unique<WebFolder>(path.substr(0, path.rfind('/') + 1),
                                            std::make_shared<HttpOrigin>(kind, url, options), url);
  std::string name = folder->file_name();
  return {std::move(folder), std::move(name)};
}

bool IsAlnumOr(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(
      text, [&](char c) { return absl::ascii_isalnum(c) || punctuation.contains(c); });
}

// Amazon's regions look like us-gov-west-1. Another text could make a host name that is a bucket's.
bool IsAmazonRegion(std::string_view region) {
  const std::vector<std::string_view> words = absl::StrSplit(region, '-');
  const auto is_word = [](auto text) {
    return !text.empty() && std::ranges::all_of(text, absl::ascii_islower);
  };
  return words.size() >= 3 && std::all_of(words.begin(), words.end() - 1, is_word) &&
         std::ranges::all_of(words.back(), absl::ascii_isdigit);
}

// As in AWS's SDKs, a bucket whose name would not match a wildcard certificate goes in the path.
std::string UrlOfBucket(const std::string& bucket, const Access& access) {
  const std::string endpoint =
      access.endpoint.empty()
          ? Cat("https://s3.", access.region, access.region.empty() ? "" : ".", "amazonaws.com",
                access.region.starts_with("cn-") ? ".cn" : "")
          : access.endpoint.substr(0, access.endpoint.find_last_not_of('/') + 1);
  const bool wants_host = access.addressing_style == "virtual" ||
                          (access.addressing_style != "path" && access.endpoint.empty());
  const bool is_label = IsAlnumOr(bucket, "-") && bucket == absl::AsciiStrToLower(bucket);
  const size_t scheme_end = endpoint.find("://");
  if (!wants_host || !is_label || scheme_end == std::string::npos)
    return Cat(endpoint, "/", bucket);
  return std::string(endpoint).insert(scheme_end + 3, bucket + ".");
}

}  // namespace

// A malformed URL is not quoted, because its password cannot be found and removed.

Result<Place> LocateOnWeb(const std::string& url, const FetchOptions& options) {
  const std::optional<UrlParts> parts = UrlParts::Parse(url);
  if (!parts) {
    return Fail(kInvalidArgument, "the URL is malformed. Check its host and port, and ",
                "percent-encode any password in it.");
  }
  return PlaceOf(parts->origin + parts->path, OriginKind::kWeb, *parts, options);
}

Result<Place> LocateInBucket(const std::string& address, const FetchOptions& options) {
  const Access& access = options.access;
  const std::string bucket = address.substr(0, address.find('/'));
  const std::string key = address.size() > bucket.size() ? address.substr(bucket.size()) : "/";
  if (bucket.empty() || bucket.starts_with('.') || !IsAlnumOr(bucket, "-._")) {
    return Fail(kInvalidArgument, "the URL is not s3://BUCKET/KEY. The endpoint and the ",
                "credentials go in AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.");
  }
  if (Cat(key, "/").contains("/./") || Cat(key, "/").contains("/../")) {
    return Fail(kInvalidArgument, R"(an S3 key with a "." or ".." segment cannot be requested.)");
  }
  if (!IsAlnumOr(access.region, "-_") ||
      (access.endpoint.empty() && !access.region.empty() && !IsAmazonRegion(access.region))) {
    return Fail(kInvalidArgument, Quote(access.region), " is not a valid AWS_REGION.");
  }
  if (!std::ranges::contains(std::array{"", "auto", "path", "virtual"}, access.addressing_style)) {
    return Fail(kInvalidArgument, "AWS_S3_ADDRESSING_STYLE must be virtual, path or auto, not ",
                Quote(access.addressing_style), ".");
  }
  if (access.key_id.empty() != access.secret_key.empty()) {
    return Fail(kInvalidArgument,
                "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither.");
  }
  const auto url = UrlParts::Parse(UrlOfBucket(bucket, access) + EncodePath(key));
  if (!url || !url->query.empty()) {
    return Fail(kInvalidArgument, "AWS_ENDPOINT_URL must be a URL such as http://localhost:9000.");
  }
  // The other files in the directory may be read too, unless the prefix covers only this file.
  const std::string path = Cat("s3://", bucket, key);
  const bool siblings_allowed = options.prefixes.Check(path.substr(0, path.rfind('/'))).has_value();
  const std::string full_url = url->Join();
  ASSIGN_OR_RETURN(
      const FetchOptions to_bucket,
      options.ForAddress(path,
                         {siblings_allowed ? full_url.substr(0, full_url.rfind('/')) : full_url}));
  return PlaceOf(path, OriginKind::kS3, *url, to_bucket);
}

}  // namespace resident::server
