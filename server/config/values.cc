#include "server/config/values.h"

#include <algorithm>

#include "common/url.h"

namespace resident::server {

Result<std::string> ParseLocation(const YamlNode& value, const std::string& what,
                                  const std::string& directory) {
  ASSIGN_OR_RETURN(const std::string text, value.AsText(what));
  if (text.empty() || std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) {
    return value.Refuse(Quote(WithoutSecrets(text)), " is no path. Write it on one line.");
  }
  if (text.starts_with("~/") || text.starts_with('$')) {
    return value.Refuse(Quote(text), " is not expanded here. Write the path out.");
  }
  return text.starts_with('/') || !SchemeOf(text).empty() ? text : directory + text;
}

Result<std::string> ParsePath(const YamlNode& value, const std::string& what,
                              const std::string& directory) {
  ASSIGN_OR_RETURN(std::string path, ParseLocation(value, what, directory));
  if (path.starts_with('/')) return path;
  return value.Refuse(what, " must be a path, not a URL.");
}

}  // namespace resident::server
