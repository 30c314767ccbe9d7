#include "server/sources/locate.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "server/sources/hub.h"
#include "server/sources/local.h"
#include "server/sources/web.h"

namespace resident::server {
namespace {

// A tenant could have the server connect to any host as a proxy, or read any file as authorities.
Access WithoutDetours(Access given) {
  given.ca_file = given.http_proxy = given.https_proxy = given.no_proxy = "";
  return given;
}

// The server's credentials go only where, and by the way that, its own environment says.
Access Completed(Access given, Access own) {
  const bool lends = (own.has_credentials() || !own.endpoint.empty()) && !given.has_credentials() &&
                     (given.endpoint.empty() || given.endpoint == WithoutSecrets(own.endpoint));
  if (given.cache.empty()) given.cache = own.cache;
  given.offline |= own.offline;
  if (lends) {
    own.cache = given.cache;
    own.offline = given.offline;
    if (!given.region.empty()) own.region = given.region;
    return own;
  }
  // The caller's file may be in another container.
  if (access(given.ca_file.c_str(), R_OK) != 0) given.ca_file = own.ca_file;
  for (const auto field : {&Access::http_proxy, &Access::https_proxy, &Access::no_proxy}) {
    if ((given.*field).empty()) given.*field = own.*field;
  }
  return given;
}

}  // namespace

Result<Place> Locate(const Location& location, const SourceAllowlist& bounds,
                     const std::stop_token& stop) {
  const std::string scheme = SchemeOf(location.typed);
  if (scheme.empty()) return LocatePath(location.typed, bounds.roots);

  const Access own = Access::FromEnvironment(location.typed);
  const Access access =
      Completed(bounds.prefixes.are_set() ? WithoutDetours(location.access) : location.access, own);
  const FetchOptions route{access, bounds.prefixes,
                           WithoutSecrets(access.endpoint) == WithoutSecrets(own.endpoint), stop};
  const std::string sent = Cat(location.typed, access.endpoint, access.region, access.key_id,
                               access.secret_key, access.token);
  if (std::ranges::any_of(sent, absl::ascii_iscntrl)) {
    return Fail(kInvalidArgument, "the URL or its credentials have a line break or another ",
                "control character. Check how they were copied.");
  }
  if (scheme == "http" || scheme == "https") return LocateOnWeb(location.typed, route);
  const std::string rest = location.typed.substr(scheme.size() + 3);
  if (scheme == "s3") return LocateInBucket(rest, route);
  if (scheme == "hf") return LocateOnHub(rest, location.commit, route, bounds.roots);
  return Fail(kSourceUnsupported, Quote(scheme + "://"), " is not supported. ",
              "Give a path, or a URL that begins with https://, http://, s3:// or hf://.");
}

}  // namespace resident::server
