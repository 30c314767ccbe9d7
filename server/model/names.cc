#include "server/model/names.h"

#include <algorithm>
#include <ranges>
#include <vector>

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

std::string ModelOf(const Sighting& sighting) {
  if (sighting.provenance) {
    const auto label = sighting.provenance->labels.find("model");
    return label == sighting.provenance->labels.end() ? "" : label->second;
  }
  const std::string& location = sighting.source.location.shown;
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(location, '/')) {
    if (!part.empty()) parts.emplace_back(part);
  }
  if (parts.size() >= 3 && parts[0] == "hf:" && parts[1] != "datasets") {
    return Cat(parts[1], "/", parts[2].substr(0, parts[2].find('@')));
  }
  // A Hugging Face cache has the directory models--OWNER--NAME.
  for (const std::string_view part : parts) {
    if (!part.starts_with("models--")) continue;
    std::string id(part.substr(part.find("--") + 2));
    const size_t separator = id.find("--");
    return separator == std::string::npos ? id : id.replace(separator, 2, "/");
  }
  const bool is_checkpoint = parts.size() >= 2 && parts.back().contains("model.safetensors");
  return is_checkpoint ? std::string(parts.end()[-2]) : "";
}

std::string StemOf(const std::string& keyed_name) {
  return keyed_name.substr(0, keyed_name.rfind('-'));
}

std::string KeyedName(const std::string& name, std::string_view key) {
  return Cat(name.substr(0, 64), "-", Fingerprint(Cat(name, " ", key)).substr(0, 16));
}

}  // namespace resident::server
