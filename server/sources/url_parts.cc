#include "server/sources/url_parts.h"

#include <curl/curl.h>

#include <new>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/owned.h"
#include "common/text.h"

namespace resident::server {

std::optional<UrlParts> UrlParts::Parse(const std::string& url) {
  const Owned<CURLU*> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_ALLOW_SPACE | CURLU_URLENCODE) !=
      CURLUE_OK) {
    return std::nullopt;
  }
  const auto get = [&](const char* prefix, CURLUPart part, unsigned flags = 0) {
    char* text = nullptr;
    curl_url_get(parsed.get(), part, &text, flags);
    const Owned<char*> owner(text, curl_free);
    return text ? Cat(prefix, text) : "";
  };
  const std::string scheme = get("", CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  return UrlParts{.origin = Cat(scheme, absl::AsciiStrToLower(get("://", CURLUPART_HOST)),
                                get(":", CURLUPART_PORT, CURLU_NO_DEFAULT_PORT)),
                  .path = get("", CURLUPART_PATH),
                  .query = get("?", CURLUPART_QUERY),
                  .user = get("", CURLUPART_USER, CURLU_URLDECODE),
                  .password = get("", CURLUPART_PASSWORD, CURLU_URLDECODE)};
}

// curl_easy_escape and curl_easy_unescape take a length of zero to mean a NUL-terminated string.

std::string EncodeSegment(std::string_view text) {
  if (text.empty()) return "";
  const Owned<char*> encoded(curl_easy_escape(nullptr, text.data(), text.size()), curl_free);
  if (!encoded.get()) throw std::bad_alloc();
  return encoded.get();
}

std::string PercentDecoded(std::string_view text) {
  if (text.empty()) return "";
  int size = 0;
  const Owned<char*> decoded(curl_easy_unescape(nullptr, text.data(), text.size(), &size),
                             curl_free);
  if (!decoded.get()) throw std::bad_alloc();
  return {decoded.get(), static_cast<size_t>(size)};
}

std::string EncodePath(std::string_view text) {
  return absl::StrReplaceAll(EncodeSegment(text), {{"%2F", "/"}});
}

}  // namespace resident::server
