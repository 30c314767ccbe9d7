#include "server/sources/locate.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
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

// The settings for a request with the server's credentials, which are used only with the server's
// own endpoint, proxies and CA file. A restricted tenant cannot make the server pay. Nor can it
// choose the addressing style, since a store that ignores the host would take part of a key for the
// bucket.
Access AsServer(const Access& given, Access server, bool is_restricted) {
  if (!given.cache.empty()) server.cache = given.cache;
  server.offline |= given.offline;
  if (!given.region.empty()) server.region = given.region;
  if (is_restricted) return server;
  if (!given.addressing_style.empty()) server.addressing_style = given.addressing_style;
  server.requester_pays |= given.requester_pays;
  return server;
}

// The settings for a request with the caller's credentials or endpoint, or with none.
Access AsCaller(Access given, const Access& server) {
  given.offline |= server.offline;
  // The caller's CA file may be in another container.
  if (access(given.ca_file.c_str(), R_OK) != 0) given.ca_file = server.ca_file;
  for (const auto field :
       {&Access::cache, &Access::http_proxy, &Access::https_proxy, &Access::no_proxy}) {
    if ((given.*field).empty()) given.*field = server.*field;
  }
  if (given.addressing_style.empty() && given.endpoint == server.endpoint) {
    given.addressing_style = server.addressing_style;
  }
  return given;
}

FetchOptions OptionsFor(const Location& location, const SourceAllowlist& allowlist,
                        const CancellationToken& cancellation) {
  const bool is_restricted = allowlist.prefixes.is_restricted();
  const Access given = is_restricted ? WithoutProxiesOrCaFile(location.access) : location.access;
  Access server = Access::FromEnvironment(location.typed);
  const bool has_identity = SchemeOf(location.typed) == "s3" && allowlist.aws &&
                            allowlist.aws->Configure(server) && !server.has_credentials();
  const bool is_as_server =
      (has_identity || server.has_credentials() || !server.endpoint.empty()) &&
      !given.has_credentials() &&
      (given.endpoint.empty() || absl::StripSuffix(given.endpoint, "/") ==
                                     absl::StripSuffix(WithoutSecrets(server.endpoint), "/"));
  const Access access =
      is_as_server ? AsServer(given, server, is_restricted) : AsCaller(given, server);
  return {.access = access,
          .prefixes = allowlist.prefixes,
          .own_endpoint = WithoutSecrets(access.endpoint) == WithoutSecrets(server.endpoint),
          .cancellation = cancellation,
          .max_unsized_download = allowlist.max_unsized_download,
          .aws = is_as_server && has_identity ? allowlist.aws : nullptr,
          .on_rate_limit = allowlist.on_rate_limit};
}

}  // namespace

Result<Place> Locate(const Location& location, const SourceAllowlist& allowlist,
                     const CancellationToken& cancellation) {
  const std::string scheme = SchemeOf(location.typed);
  if (scheme.empty()) return LocatePath(location.typed, allowlist.roots);

  const FetchOptions options = OptionsFor(location, allowlist, cancellation);
  const Access& access = options.access;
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
