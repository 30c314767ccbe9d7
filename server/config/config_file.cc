#include "server/config/config_file.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "server/formats/raw.h"
#include "server/model/names.h"
#include "server/paging/page_cache.h"
#include "server/sources/local.h"

namespace resident::server {
namespace {

constexpr uint64_t kMaxFileSize = 1 << 20;  // Kubernetes has the same limit for a ConfigMap.
constexpr size_t kMaxDatasets = 1000;

constexpr std::array kHandles = {HandleKind::kCudaVmm, HandleKind::kCudaIpc, HandleKind::kHost};

template <typename Choice, size_t kCount>
Result<Choice> ParseChoice(const YamlNode& value, const std::string& what,
                           const std::array<Choice, kCount>& choices) {
  ASSIGN_OR_RETURN(const std::string text, value.AsText(what));
  std::string names;
  for (const Choice choice : choices) {
    if (absl::EqualsIgnoreCase(Name(choice), text)) return choice;
    names += Cat(names.empty() ? "" : " or ", Name(choice));
  }
  return value.Invalid(Quote(text), " is not a ", what, ". Use ", names, ".");
}

Result<std::string> ParseDevice(const YamlNode& value) {
  ASSIGN_OR_RETURN(const std::string text, value.AsText("device"));
  std::string word = absl::AsciiStrToLower(text);
  if (word == "all") return word;
  if (word == "cpu" || word == "host") return "host";
  if (word.starts_with("gpu-")) return "GPU" + word.substr(3);
  uint32_t ordinal = 0;
  if (word.starts_with("cuda:") && absl::SimpleAtoi(word.substr(5), &ordinal)) {
    return Cat("cuda:", ordinal);
  }
  return value.Invalid(Quote(text), " is not a device. Use all, cuda:N, a GPU's UUID or cpu.");
}

Result<std::vector<int64_t>> ParseShapeList(const YamlNode& value) {
  ASSIGN_OR_RETURN(const std::vector<YamlNode> items, value.AsList("shape"));
  std::vector<int64_t> shape;
  for (const YamlNode& item : items) {
    ASSIGN_OR_RETURN(shape.emplace_back(), item.AsNumber<int64_t>("length", "128 or -1"));
  }
  return shape;
}

Result<std::set<std::string>> ParseTenantNames(const YamlNode& value, const Config& config) {
  const auto tenant = [&](const YamlNode& item) -> Result<std::string> {
    ASSIGN_OR_RETURN(std::string name, item.AsText("a tenant"));
    const auto has_name = [&](const auto& declared) { return declared.tenant.name == name; };
    if (std::ranges::any_of(config.tenants, has_name)) return name;
    return item.Invalid("there is no tenant ", Quote(name), R"(. Declare it under "tenants".)");
  };
  ASSIGN_OR_RETURN(const std::vector<std::string> names, value.ParseEach(tenant));
  return std::set(names.begin(), names.end());
}

Status ParseDatasetKey(Declaration& declaration, const YamlNode& key, const YamlNode& value) {
  const std::string name = key.key();
  if (name == "source") {
    ASSIGN_OR_RETURN(declaration.source.location, value.AsPathOrUrl(name));
  } else if (name == "format") {
    ASSIGN_OR_RETURN(declaration.source.format, ParseChoice(value, name, kFormats));
  } else if (name == "dtype") {
    ASSIGN_OR_RETURN(declaration.source.raw.dtype, value.AsText(name));
    RETURN_IF_ERROR(value.WithPosition(CheckRaw(declaration.source.raw)));
  } else if (name == "shape") {
    ASSIGN_OR_RETURN(declaration.source.raw.shape, ParseShapeList(value));
    RETURN_IF_ERROR(value.WithPosition(CheckRaw(declaration.source.raw)));
  } else if (name == "offset") {
    ASSIGN_OR_RETURN(declaration.source.raw.offset, value.AsNumber<uint64_t>(name, "128"));
  } else if (name == "device") {
    ASSIGN_OR_RETURN(declaration.device, ParseDevice(value));
  } else if (name == "handle") {
    ASSIGN_OR_RETURN(declaration.handle_kind, ParseChoice(value, name, kHandles));
  } else if (name == "lazy") {
    ASSIGN_OR_RETURN(declaration.lazy, value.AsBool(name));
  } else if (name == "pin") {
    ASSIGN_OR_RETURN(declaration.pinned, value.AsBool(name));
  } else if (name == "priority") {
    ASSIGN_OR_RETURN(declaration.priority, value.AsNumber<int32_t>(name, "10 or -1"));
  } else if (name == "cache") {
    ASSIGN_OR_RETURN(declaration.cache_bytes, value.AsSize(name));
    RETURN_IF_ERROR(value.WithPosition(CheckCacheSize(declaration.cache_bytes)));
  } else {
    return key.Invalid(
        "unknown key ", Quote(name),
        ". A dataset has source, format, dtype, shape, offset, device, handle, lazy, "
        "pin, priority, cache and tenants.");
  }
  return {};
}

bool IsHandleForAnotherDevice(const Declaration& declaration) {
  const auto& [device, kind] = std::tie(declaration.device, declaration.handle_kind);
  if (kind == HandleKind::kUnspecified || device.empty() || device == "all") return false;
  return (device == "host") != (kind == HandleKind::kHost);
}

Status AddDataset(Config& config, const YamlNode& name, const YamlNode& body) {
  if (config.datasets.size() == kMaxDatasets) {
    return name.Invalid("a file can declare at most ", kMaxDatasets, " datasets.");
  }
  RETURN_IF_ERROR(name.WithPosition(CheckName(name.key())));
  Declaration& declaration = config.datasets[name.key()];
  if (!body.is_mapping()) {
    ASSIGN_OR_RETURN(declaration.source.location, body.AsPathOrUrl("source"));
    return {};
  }
  ASSIGN_OR_RETURN(const YamlNode::Entries entries, body.AsMapping("a dataset"));
  for (const auto& [key, value] : entries) {
    if (key.key() == "tenants") {
      ASSIGN_OR_RETURN(config.shared_with[name.key()], ParseTenantNames(value, config));
    } else {
      RETURN_IF_ERROR(ParseDatasetKey(declaration, key, value));
    }
  }
  if (declaration.cache_bytes) declaration.lazy = true;
  if (IsHandleForAnotherDevice(declaration)) {
    return name.Invalid(Quote(name.key()), " cannot have the handle ",
                        Name(declaration.handle_kind), " on that device. Leave the handle out.");
  }
  if (!declaration.source.location.shown.empty()) return {};
  return name.Invalid(Quote(name.key()), " has no source.");
}

std::string Describe(const RawArray& raw) {
  if (raw == RawArray()) return "";
  return Cat(", ", Printable(raw.dtype.empty() ? "U8" : raw.dtype), " [",
             raw.shape.empty() ? "-1" : absl::StrJoin(raw.shape, ", "), "] from byte ", raw.offset);
}

}  // namespace

Result<std::string> ReadConfig(const std::string& path) {
  ASSIGN_OR_RETURN(const FilePtr file, OpenLocalFile(path));
  if (file->size() > kMaxFileSize) {
    return Fail(kInvalidArgument, Quote(path), " has ", ByteSize(file->size()),
                ", and a configuration file is limited to ", ByteSize(kMaxFileSize), ".");
  }
  return file->ReadString(0, file->size());
}

Result<Config> ParseConfig(const std::string& path, std::string_view text) {
  ASSIGN_OR_RETURN(const YamlNode root, YamlNode::Parse(path, text));
  ASSIGN_OR_RETURN(const YamlNode::Entries sections, root.AsMapping("the file"));
  if (sections.empty()) return root.Invalid(R"(the file has no "datasets".)");
  Config config;
  YamlNode::Entries datasets;
  for (const auto& [section, contents] : sections) {
    if (section.key() == "tenants") {
      ASSIGN_OR_RETURN(config.tenants, ParseTenants(contents));
    } else if (section.key() == "cluster") {
      ASSIGN_OR_RETURN(config.cluster, ParseCluster(contents));
    } else if (section.key() == "datasets") {
      ASSIGN_OR_RETURN(datasets, contents.AsMapping("datasets"));
    } else {
      return section.Invalid(
          "unknown key ", Quote(section.key()),
          R"(. The file has "datasets", "tenants" and "cluster", with the rest indented below them.)");
    }
  }
  for (const auto& [name, body] : datasets) RETURN_IF_ERROR(AddDataset(config, name, body));
  return config;
}

std::string Describe(const Config& config) {
  std::string lines;
  for (const auto& [name, declared] : config.datasets) {
    const auto tenants = config.shared_with.find(name);
    const bool is_shared = tenants != config.shared_with.end() && !tenants->second.empty();
    lines += Cat(name, ": ", Quote(declared.source.location.shown), ", format ",
                 Name(declared.source.format), Describe(declared.source.raw), ", device ",
                 declared.device.empty() ? "default" : Printable(declared.device), ", handle ",
                 Name(declared.handle_kind),
                 declared.cache_bytes ? ", paged through " + ByteSize(declared.cache_bytes)
                 : declared.lazy      ? ", lazy"
                                      : ", preloaded",
                 declared.pinned ? ", pinned" : "",
                 declared.priority ? Cat(", priority ", declared.priority) : "",
                 is_shared ? ", shared with " + absl::StrJoin(tenants->second, " and ") : "", "\n");
  }
  for (const TenantDeclaration& declared : config.tenants) lines += Describe(declared);
  return config.cluster ? lines + Describe(*config.cluster) : lines;
}

}  // namespace resident::server
