#include "common/url.h"

#include <cctype>

#include "common/text.h"

namespace resident {

std::string SchemeOf(std::string_view location) {
  const size_t end = location.find("://");
  std::string scheme(location.substr(0, end == std::string_view::npos ? 0 : end));
  for (char& letter : scheme)
    letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return scheme.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+") == std::string::npos
             ? scheme
             : "";
}

std::string WithoutSecrets(std::string_view location) {
  const std::string scheme = SchemeOf(location);
  if (scheme.empty()) return std::string(location);
  std::string_view rest = location.substr(scheme.size() + 3);
  if (scheme == "hf") return Cat("hf://", rest);  // Here "@" introduces a revision.
  if (scheme != "s3") rest = rest.substr(0, rest.find_first_of("?#"));
  const size_t at = rest.substr(0, rest.find('/')).rfind('@');
  return Cat(scheme, "://", at == std::string_view::npos ? rest : rest.substr(at + 1));
}

}  // namespace resident
