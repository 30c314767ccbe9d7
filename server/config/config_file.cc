#include "server/config/config_file.h"

#include <algorithm>
#include <array>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "server/catalog/names.h"
#include "server/config/yaml.h"
#include "server/sources/local.h"

namespace resident::server {
namespace {

constexpr uint64_t kMaxFileSize = 1 << 20;  // As for a ConfigMap.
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
  return value.Refuse(Quote(text), " is no ", what, ". Use ", names, ".");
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
  return value.Refuse(Quote(text), " is no device. Use all, cuda:N, a GPU's UUID or cpu.");
}

template <typename Number>
Result<Number> ParseNumber(const YamlNode& value, const std::string& what, const char* example) {
  ASSIGN_OR_RETURN(const std::string text, value.AsText(what));
  if (Number number = 0; absl::SimpleAtoi(text, &number)) return number;
  return value.Refuse(Quote(text), " is no ", what, ". Use a whole number, such as ", example, ".");
}

Result<std::vector<int64_t>> ParseLengths(const YamlNode& value) {
  ASSIGN_OR_RETURN(const std::vector<YamlNode> items, value.AsList("shape"));
  std::vector<int64_t> shape;
  for (const YamlNode& item : items) {
    ASSIGN_OR_RETURN(shape.emplace_back(), ParseNumber<int64_t>(item, "length", "128 or -1"));
  }
  return shape;
}

Result<std::string> ParsePath(const YamlNode& value, const std::string& directory) {
  ASSIGN_OR_RETURN(const std::string text, value.AsText("source"));
  if (text.empty() || std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) {
    return value.Refuse(Quote(WithoutSecrets(text)), " is no path. Write it on one line.");
  }
  if (text.starts_with("~/") || text.starts_with('$')) {
    return value.Refuse(Quote(text), " is not expanded here. Write the path out.");
  }
  return text.starts_with('/') || !SchemeOf(text).empty() ? text : directory + text;
}

Status Set(Declaration& declaration, const YamlNode& key, const YamlNode& value,
           const std::string& directory) {
  const std::string name = key.key();
  if (name == "source") {
    ASSIGN_OR_RETURN(declaration.source.location, ParsePath(value, directory));
  } else if (name == "format") {
    ASSIGN_OR_RETURN(declaration.source.format, ParseChoice(value, name, kFormats));
  } else if (name == "dtype") {
    ASSIGN_OR_RETURN(declaration.source.raw.dtype, value.AsText(name));
  } else if (name == "shape") {
    ASSIGN_OR_RETURN(declaration.source.raw.shape, ParseLengths(value));
  } else if (name == "offset") {
    ASSIGN_OR_RETURN(declaration.source.raw.offset, ParseNumber<uint64_t>(value, name, "128"));
  } else if (name == "device") {
    ASSIGN_OR_RETURN(declaration.device, ParseDevice(value));
  } else if (name == "handle") {
    ASSIGN_OR_RETURN(declaration.handle_kind, ParseChoice(value, name, kHandles));
  } else if (name == "lazy") {
    ASSIGN_OR_RETURN(declaration.lazy, value.AsBool(name));
  } else if (name == "pin") {
    ASSIGN_OR_RETURN(declaration.pinned, value.AsBool(name));
  } else if (name == "priority") {
    ASSIGN_OR_RETURN(declaration.priority, ParseNumber<int32_t>(value, name, "10 or -1"));
  } else {
    return key.Refuse("unknown key ", Quote(name),
                      ". A dataset has source, format, dtype, shape, offset, device, handle, lazy, "
                      "pin and priority.");
  }
  return {};
}

Result<Declaration> ParseDeclaration(const YamlNode& name, const YamlNode& body,
                                     const std::string& directory) {
  if (const Status valid = CheckName(name.key()); !valid) return name.Refuse(valid.error().message);
  Declaration declaration;
  if (!body.is_mapping()) {
    ASSIGN_OR_RETURN(declaration.source.location, ParsePath(body, directory));
    return declaration;
  }
  ASSIGN_OR_RETURN(const YamlNode::Entries entries, body.AsMapping("a dataset"));
  for (const auto& [key, value] : entries) RETURN_IF_ERROR(Set(declaration, key, value, directory));
  if (declaration.source.location.shown.empty())
    return name.Refuse(Quote(name.key()), " has no source.");
  return declaration;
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
  if (sections.empty()) return root.Refuse(R"(the file has no "datasets".)");
  const std::string directory = path.substr(0, path.rfind('/') + 1);
  Config config;
  for (const auto& [section, contents] : sections) {
    if (section.key() != "datasets") {
      return section.Refuse("unknown key ", Quote(section.key()),
                            R"(. The file has "datasets", with the names indented below it.)");
    }
    ASSIGN_OR_RETURN(const YamlNode::Entries datasets, contents.AsMapping("datasets"));
    for (const auto& [name, body] : datasets) {
      if (config.datasets.size() == kMaxDatasets) {
        return name.Refuse("a file can declare at most ", kMaxDatasets, " datasets.");
      }
      ASSIGN_OR_RETURN(config.datasets[name.key()], ParseDeclaration(name, body, directory));
    }
  }
  return config;
}

std::string Describe(const Config& config) {
  std::string lines;
  for (const auto& [name, declared] : config.datasets) {
    lines += Cat(name, ": ", Quote(declared.source.location.shown), ", format ",
                 Name(declared.source.format), Describe(declared.source.raw), ", device ",
                 declared.device.empty() ? "default" : Printable(declared.device), ", handle ",
                 Name(declared.handle_kind), declared.lazy ? ", lazy" : ", preloaded",
                 declared.pinned ? ", pinned" : "",
                 declared.priority ? Cat(", priority ", declared.priority) : "", "\n");
  }
  return lines;
}

}  // namespace resident::server
