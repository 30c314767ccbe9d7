#include "server/formats/format.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include "server/formats/npy.h"
#include "server/formats/safetensors.h"

namespace resident::server {
namespace {

// Whoever names such a file expects tensors, so its bytes are not passed off as the answer.
constexpr std::array kUnreadExtensions = {".gguf",  ".npz",   ".pt",    ".pth",
                                          ".ckpt",  ".fbin",  ".ibin",  ".u8bin",
                                          ".i8bin", ".fvecs", ".ivecs", ".bvecs"};

bool HasSuffix(const File& file, std::string_view suffix) {
  std::string path = file.path();
  for (char& letter : path) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return path.ends_with(suffix);
}

Failure Unread(const File& file, std::string_view kind) {
  return Fail(kSourceUnsupported, "cannot read ", Quote(file.path()), ": ", kind,
              " files are not supported. Convert it to safetensors or npy, or give the format "
              "\"raw\" to share its bytes as they are.");
}

Result<Format> Detect(const File& file) {
  if (HasSuffix(file, ".safetensors") || HasSuffix(file, kShardIndexSuffix)) {
    return Format::kSafetensors;
  }
  if (HasSuffix(file, ".npy")) return Format::kNpy;
  for (const char* extension : kUnreadExtensions) {
    if (HasSuffix(file, extension)) return Unread(file, extension);
  }
  ASSIGN_OR_RETURN(const std::string start, file.ReadString(0, 16));
  if (HasSuffix(file, ".bin") && start.starts_with("PK\3\4"))
    return Unread(file, "PyTorch checkpoint");
  if (LooksLikeNpy(start)) return Format::kNpy;
  return LooksLikeSafetensors(start, file.size()) ? Format::kSafetensors : Format::kRaw;
}

Result<ParsedFile> ParseOne(File file, Format format) {
  if (format == Format::kNpy) return ParseNpy(std::move(file));
  if (format == Format::kSafetensors) return ParseSafetensors(std::move(file));
  Tensor bytes{.name = kUnnamedTensor,
               .dtype = "U8",
               .shape = {static_cast<int64_t>(file.size())},
               .size = file.size()};
  return ParsedFile{std::move(file), {std::move(bytes)}};
}

// The file to begin with, which for a model's directory is its checkpoint.
Result<File> OpenFirst(const Source& source) {
  if (source.path.contains("://") && !source.path.starts_with('/')) {
    return Fail(kSourceUnsupported, "URLs are not supported. Download the file, and name that.");
  }
  if (!source.path.starts_with('/') || source.path.contains('\0')) {
    return Fail(kInvalidArgument, "a source needs an absolute path, not ", Quote(source.path), ".");
  }
  const std::string normal = std::filesystem::path(source.path).lexically_normal();
  for (const char* own : {"/dev/fd/", "/dev/stdin", "/proc/self/", "/proc/thread-self/"}) {
    if (!normal.starts_with(own)) continue;
    return Fail(kSourceUnsupported, Quote(source.path),
                " would be the server's own file, not the caller's. Give the file's real path.");
  }
  std::error_code unknown;  // Opening it will say why.
  const bool may_be_model =
      source.format == Format::kUnspecified || source.format == Format::kSafetensors;
  if (may_be_model && std::filesystem::is_directory(source.path, unknown)) {
    return FindCheckpoint(source.path).and_then(File::Open);
  }
  return File::Open(source.path);
}

}  // namespace

Result<ParsedSource> ParseSource(const Source& source) {
  ASSIGN_OR_RETURN(File file, OpenFirst(source));
  if (file.size() == 0) {
    return Fail(kSourceMalformed, Quote(file.path()),
                " is empty. Download it again, or wait until it is completely written.");
  }
  ParsedSource parsed{.format = source.format};
  if (parsed.format == Format::kUnspecified) {
    ASSIGN_OR_RETURN(parsed.format, Detect(file));
  }
  if (parsed.format == Format::kSafetensors && HasSuffix(file, ".json")) {
    ASSIGN_OR_RETURN(parsed.files, ParseShards(std::move(file)));
  } else {
    ASSIGN_OR_RETURN(ParsedFile only, ParseOne(std::move(file), parsed.format));
    parsed.files.push_back(std::move(only));
  }
  return parsed;
}

}  // namespace resident::server
