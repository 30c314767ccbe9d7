#include "server/sources/locate.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "server/sources/hub.h"
#include "server/sources/local.h"
#include "server/sources/web.h"

namespace resident::server {
namespace {

// A restricted tenant must not make the server use any host as a proxy, or any file as a CA bundle.
Access WithoutProxiesOrCaFile(Access given) {
  given.ca_file = given.http_proxy = given.https_proxy = given.no_proxy = "";
  return given;
}

// Completes the caller's settings from the server's. The server's credentials are used only with
// the server's own endpoint, proxies and CA file.
Access WithServerDefaults(Access given, Access server) {
  const bool use_server_access =
      (server.has_credentials() || !server.endpoint.empty()) && !given.has_credentials() &&
      (given.endpoint.empty() || given.endpoint == WithoutSecrets(server.endpoint));
  if (given.cache.empty()) given.cache = server.cache;
  given.offline |= server.offline;
  if (use_server_access) {
    server.cache = given.cache;
    server.offline = given.offline;
    if (!given.region.empty()) server.region = given.region;
    return server;
  }
  // The caller's CA file may be in another container.
  if (access(given.ca_file.c_str(), R_OK) != 0) given.ca_file = server.ca_file;
  for (const auto field : {&Access::http_proxy, &Access::https_proxy, &Access::no_proxy}) {
    if ((given.*field).empty()) given.*field = server.*field;
  }
  return given;
}

}  // namespace

Result<Place> Locate(const Location& location, const SourceAllowlist& allowlist,
                     const CancellationToken& cancellation) {
  const std::string scheme = SchemeOf(location.typed);
  if (scheme.empty()) return LocatePath(location.typed, allowlist.roots);

  const Access server = Access::FromEnvironment(location.typed);
  const Access access = WithServerDefaults(allowlist.prefixes.is_restricted()
                                               ? WithoutProxiesOrCaFile(location.access)
                                               : location.access,
                                           server);
  const FetchOptions options{access, allowlist.prefixes,
                             WithoutSecrets(access.endpoint) == WithoutSecrets(server.endpoint),
                             cancellation, allowlist.max_unsized_download};
  const std::string sent = Cat(location.typed, access.endpoint, access.region, access.key_id,
                               access.secret_key, access.token);
  if (std::ranges::any_of(sent, absl::ascii_iscntrl)) {
    return Fail(kInvalidArgument, "the URL or its credentials have a line break or another ",
                "control character. Check how they were copied.");
  }
  if (scheme == "http" || scheme == "https") return LocateOnWeb(location.typed, options);
  const std::string rest = location.typed.substr(scheme.size() + 3);
  if (scheme == "s3") return LocateInBucket(rest, options);
  if (scheme == "hf") return LocateOnHub(rest, location.commit, options, allowlist.roots);
  return Fail(kSourceUnsupported, Quote(scheme + "://"), " is not supported. ",
              "Give a path, or a URL that begins with https://, http://, s3:// or hf://.");
}

}  // namespace resident::server
