#include "server/sources/web.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "server/sources/remote_file.h"

namespace resident::server {
namespace {

// A file's neighbours get its query too, since one signature may be for a whole directory.
class WebFolder final : public Folder {
 public:
  // `url` is the folder's, or that of a file in it.
  WebFolder(std::string path, std::shared_ptr<HttpOrigin> site, UrlParts url)
      : Folder(std::move(path)), site_(std::move(site)), url_(std::move(url)) {}

  std::string first() const { return PercentDecoded(url_.path.substr(url_.path.rfind('/') + 1)); }

  Result<FilePtr> Open(const std::string& name) const override {
    UrlParts url = url_;  // A signature is for the name as it was spelled.
    if (name != first()) url.path = url.path.substr(0, url.path.rfind('/') + 1) + EncodePath(name);
    return OpenRemoteFile(site_, path() + name, url.Join());
  }

  // S3 denies what does not exist to those who may not list.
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

  bool is_remote() const override { return true; }

 private:
  const std::shared_ptr<HttpOrigin> site_;
  const UrlParts url_;
};

// `path` is the URL as messages show it.
Place PlaceOf(const std::string& path, Service service, const UrlParts& url,
              const FetchOptions& route) {
  auto folder = std::make_unique<WebFolder>(path.substr(0, path.rfind('/') + 1),
                                            std::make_shared<HttpOrigin>(service, url, route), url);
  std::string name = folder->first();
  return {std::move(folder), std::move(name)};
}

bool IsMadeOf(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(
      text, [&](char c) { return absl::ascii_isalnum(c) || punctuation.contains(c); });
}

// Other stores take the bucket in the path. So does Amazon where its certificate does not fit.
std::string UrlOfBucket(const std::string& bucket, const Access& access) {
  if (!access.endpoint.empty()) {
    return Cat(access.endpoint.substr(0, access.endpoint.find_last_not_of('/') + 1), "/", bucket);
  }
  const std::string host = Cat("s3.", access.region, access.region.empty() ? "" : ".",
                               "amazonaws.com", access.region.starts_with("cn-") ? ".cn" : "");
  const bool is_label = IsMadeOf(bucket, "-") && bucket == absl::AsciiStrToLower(bucket);
  return is_label ? Cat("https://", bucket, ".", host) : Cat("https://", host, "/", bucket);
}

}  // namespace

// A malformed URL is not quoted, because there is no telling where its password is.

Result<Place> LocateOnWeb(const std::string& url, const FetchOptions& route) {
  const std::optional<UrlParts> parts = UrlParts::Parse(url);
  if (!parts) {
    return Fail(kInvalidArgument, "the URL is malformed. Check its host and port, and ",
                "percent-encode any password in it.");
  }
  return PlaceOf(parts->origin + parts->path, Service::kWeb, *parts, route);
}

Result<Place> LocateInBucket(const std::string& address, const FetchOptions& route) {
  const Access& access = route.access;
  const std::string bucket = address.substr(0, address.find('/'));
  const std::string key = address.size() > bucket.size() ? address.substr(bucket.size()) : "/";
  if (bucket.empty() || bucket.starts_with('.') || !IsMadeOf(bucket, "-._")) {
    return Fail(kInvalidArgument, "the URL is not s3://BUCKET/KEY. The endpoint and the ",
                "credentials go in AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.");
  }
  if (Cat(key, "/").contains("/./") || Cat(key, "/").contains("/../")) {
    return Fail(kInvalidArgument, R"(a key with a part "." or ".." cannot be asked for.)");
  }
  if (!IsMadeOf(access.region, "-_"))
    return Fail(kInvalidArgument, Quote(access.region), " is no AWS_REGION.");
  if (access.key_id.empty() != access.secret_key.empty()) {
    return Fail(kInvalidArgument,
                "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither.");
  }
  const auto url = UrlParts::Parse(UrlOfBucket(bucket, access) + EncodePath(key));
  if (!url || !url->query.empty()) {
    return Fail(kInvalidArgument, "AWS_ENDPOINT_URL must be a URL such as http://localhost:9000.");
  }
  // A file's neighbours may be read too, unless the prefix is that one file.
  const std::string path = Cat("s3://", bucket, key);
  const bool has_neighbours = route.prefixes.Check(path.substr(0, path.rfind('/'))).has_value();
  const std::string first = url->Join();
  ASSIGN_OR_RETURN(const FetchOptions to_bucket,
                   route.To(path, {has_neighbours ? first.substr(0, first.rfind('/')) : first}));
  return PlaceOf(path, Service::kS3, *url, to_bucket);
}

}  // namespace resident::server
