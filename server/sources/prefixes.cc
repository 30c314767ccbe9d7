#include "server/sources/prefixes.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "common/url.h"

namespace resident::server {
namespace {

std::string AsDirectory(const std::string& url) {
  return url.substr(0, url.find_last_not_of('/') + 1) + "/";
}

// Servers and proxies differ in how many times they decode a path, and in which spellings mean the
// parent directory: "..", "..;", "..\" and more.
bool MayTraverseUp(std::string path) {
  for (int decodings = 0; decodings < 3; ++decodings) path = PercentDecoded(path);
  return path.contains("/..") || path.contains('\\') || path != PercentDecoded(path);
}

}  // namespace

Result<std::string> Prefixes::Normalize(const std::string& typed) {
  const std::string scheme = SchemeOf(typed);
  const bool is_plain = typed.find_first_of("*?#@") == std::string::npos;
  if (is_plain && (scheme == "s3" || scheme == "hf")) {
    std::string rest = typed.substr(scheme.size() + 3);
    constexpr std::string_view kDefaultKind = "models/";  // Addresses are checked without it.
    if (scheme == "hf" && rest.starts_with(kDefaultKind) && rest != kDefaultKind) {
      rest.erase(0, kDefaultKind.size());
    }
    const std::vector<std::string> parts = absl::StrSplit(rest, '/', absl::SkipEmpty());
    const bool has_kind = rest.starts_with("datasets/") || rest.starts_with("spaces/");
    if (scheme == "hf" && parts.size() > (has_kind ? 3 : 2)) {
      return Fail(kInvalidArgument, "a prefix on the Hub must end with an owner or a repository.");
    }
    return AsDirectory(Cat(scheme, "://", rest));
  }
  if (const std::optional<UrlParts> url = UrlParts::Parse(typed); url && is_plain) {
    return AsDirectory(url->origin + url->path);
  }
  return Fail(kInvalidArgument, "this is not a URL prefix. Write one such as https://host/data/, ",
              "s3://bucket/data/ or hf://owner/, with no wildcard, password or query.");
}

Status Prefixes::Check(const std::string& address) const {
  const auto covers = [directory = AsDirectory(address)](const std::string& prefix) {
    return directory.starts_with(prefix);
  };
  if (!prefixes_ || std::ranges::any_of(*prefixes_, covers)) return {};
  return Fail(kSourceDenied, Quote(address), " is not within this tenant's URL prefixes. ",
              "Have it added in the server's configuration");
}

Status Prefixes::Check(const UrlParts& url) const {
  if (!prefixes_ || !MayTraverseUp(url.path)) return Check(url.origin + url.path);
  return Fail(
      kSourceDenied, Quote(url.origin + url.path),
      " could lead out of this tenant's URL prefixes. Write it without dots or backslashes");
}

Prefixes Prefixes::With(const std::vector<std::string>& urls) const {
  Prefixes more = *this;
  if (!more.prefixes_) return more;
  for (const std::string& url : urls) {
    const std::optional<UrlParts> parts = UrlParts::Parse(url);
    if (parts) more.prefixes_->push_back(AsDirectory(parts->origin + parts->path));
  }
  return more;
}

}  // namespace resident::server
