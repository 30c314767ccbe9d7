#include "server/sources/hub_address.h"

#include <algorithm>
#include <span>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "server/sources/url_parts.h"

namespace resident::server {

Result<HubAddress> HubAddress::Parse(std::string_view text) {
  const std::vector<std::string_view> all = absl::StrSplit(text, '/', absl::SkipEmpty());
  std::span parts(all);
  const auto take = [&](size_t count) {
    const auto taken = parts.first(std::min(count, parts.size()));
    parts = parts.subspan(taken.size());
    return absl::StrJoin(taken, "/");
  };

  if (!parts.empty() && parts[0] == "buckets") {
    return Fail(kSourceUnsupported, "hf://buckets/ is not supported, because a bucket has no ",
                "commits. Copy the files with `hf buckets sync`, and give their path.");
  }
  HubAddress address;
  if (parts.size() > 1 &&
      (parts[0] == "models" || parts[0] == "datasets" || parts[0] == "spaces")) {
    address.kind = take(1);
  }
  // The oldest repositories have no owner.
  address.id = take(!parts.empty() && parts[0].contains('@') ? 1 : 2);
  if (const size_t at = address.id.find('@'); at != std::string::npos) {
    address.revision = PercentDecoded(address.id.substr(at + 1));
    address.id.resize(at);
    const bool is_special = !parts.empty() && (parts[0] == "pr" || parts[0] == "convert");
    if (address.revision == "refs" && is_special) address.revision += "/" + take(2);
  }
  address.path = take(parts.size());

  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-._/").contains(c);
  };
  const std::string whole = Cat("/", address.id, "/", address.revision, "/", address.path, "/");
  if (address.id.empty() || address.id.ends_with('/') ||
      !std::ranges::all_of(address.id, is_allowed) || address.revision.empty() ||
      whole.contains("/../") || whole.contains('\0')) {
    return Fail(kInvalidArgument, "the URL is not hf://OWNER/MODEL[@REVISION][/FILE].");
  }
  return address;
}

}  // namespace resident::server
