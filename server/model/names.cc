#include "server/model/names.h"

#include <algorithm>

#include "common/digest.h"

namespace resident::server {
namespace {

constexpr size_t kMaxDatasetNameSize = 128;

bool IsNameCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '-' || c == '.';
}

}  // namespace

Status CheckName(const std::string& name) {
  if (!name.empty() && name.size() <= kMaxDatasetNameSize &&
      std::ranges::all_of(name, IsNameCharacter)) {
    return {};
  }
  return Fail(kInvalidArgument, Quote(name), " cannot be a dataset's name. Use 1 to ",
              kMaxDatasetNameSize, R"( letters, digits, "_", "-" and ".".)");
}

std::string AutomaticName(const Source& source) {
  std::string_view path = source.location.shown;
  while (path.ends_with('/')) path.remove_suffix(1);
  std::string stem(path.substr(path.rfind('/') + 1, 64));
  std::ranges::replace_if(stem, [](char c) { return !IsNameCharacter(c); }, '_');

  return Cat(stem, "-", Fingerprint(source.location.Key() + source.Interpretation()).substr(0, 12));
}

std::string KeyedName(const std::string& name, std::string_view key) {
  return Cat(name.substr(0, 64), "-", Fingerprint(Cat(name, " ", key)).substr(0, 16));
}

}  // namespace resident::server
