#include "common/access.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "common/fd.h"
#include "common/quantity.h"
#include "common/socket_path.h"
#include "common/url.h"

namespace resident {
namespace {

// Returns the first non-empty value among the variables, trimmed, because a Kubernetes Secret made
// with `echo` ends in a newline.
std::string FirstSet(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value && !Trimmed(value).empty()) return std::string(Trimmed(value));
  }
  return "";
}

std::string PathIn(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  const std::string path = FirstSet(names);
  if (path.empty()) return otherwise;
  return path.starts_with("~/") ? FirstSet({"HOME"}) + path.substr(1)
                                : AbsolutePath(path).value_or(path);
}

bool IsOn(std::initializer_list<const char*> names) {
  return std::ranges::any_of(std::initializer_list{"1", "on", "yes", "true"},
                             [&](const char* yes) { return SameButForCase(FirstSet(names), yes); });
}

std::string TokenIn(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string token(4096, 0);
  token.resize(std::max<ssize_t>(read(file.get(), token.data(), token.size()), 0));
  return std::string(Trimmed(token));
}

void AddAws(Access& access) {
  access.endpoint = FirstSet({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
  access.region = FirstSet({"AWS_REGION", "AWS_DEFAULT_REGION"});
  access.key_id = FirstSet({"AWS_ACCESS_KEY_ID"});
  access.secret_key = FirstSet({"AWS_SECRET_ACCESS_KEY"});
  access.token = FirstSet({"AWS_SESSION_TOKEN"});
  access.ca_file = PathIn({"AWS_CA_BUNDLE"}, access.ca_file);
  access.addressing_style = FirstSet({"AWS_S3_ADDRESSING_STYLE"});
  access.requester_pays =
      IsOn({"AWS_REQUEST_PAYER"}) || SameButForCase(FirstSet({"AWS_REQUEST_PAYER"}), "requester");
}

void AddHuggingFace(Access& access) {
  const std::string caches = PathIn({"XDG_CACHE_HOME"}, FirstSet({"HOME"}) + "/.cache");
  const std::string home = PathIn({"HF_HOME"}, caches + "/huggingface");
  access.endpoint = FirstSet({"HF_ENDPOINT"});
  access.cache = PathIn({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub");
  access.offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  if (IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return;
  access.token = FirstSet({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (access.token.empty()) access.token = TokenIn(PathIn({"HF_TOKEN_PATH"}, home + "/token"));
}

}  // namespace

Access Access::FromEnvironment(std::string_view location) {
  const std::string scheme = SchemeOf(location);
  if (scheme.empty()) return {};
  Access access{.ca_file = PathIn({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}),
                .http_proxy = FirstSet({"http_proxy", "all_proxy", "ALL_PROXY"}),
                .https_proxy = FirstSet({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"}),
                .no_proxy = FirstSet({"no_proxy", "NO_PROXY"})};
  if (scheme == "s3") AddAws(access);
  if (scheme == "hf") AddHuggingFace(access);
  return access;
}

}  // namespace resident
