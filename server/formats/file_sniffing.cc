#include "server/formats/file_sniffing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace resident::server {
namespace {

// The magic number that follows the pickle protocol in torch.save's older, non-zip format.
constexpr std::string_view kTorchMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

bool IsWebPage(std::string_view start) {
  start = absl::StripLeadingAsciiWhitespace(absl::StripPrefix(start, "\xEF\xBB\xBF"));
  return absl::StartsWithIgnoreCase(start, "<!doctype html") ||
         absl::StartsWithIgnoreCase(start, "<html") ||
         (start.starts_with("<?xml") && start.contains("<Error>"));
}

}  // namespace

Status CheckLooksLikeData(const File& file) {
  ASSIGN_OR_RETURN(const std::string start, file.ReadString(0, 512));
  const auto refuse = [&](std::string_view what) {
    return Fail(kSourceMalformed, Quote(file.path()), what);
  };
  if (start.empty())
    return refuse(" is empty. Download it again, or wait until it is completely written.");
  if (start.starts_with("version https://git-lfs")) {
    return refuse(" is a Git LFS pointer, not the data. Run `git lfs pull`.");
  }
  if (IsWebPage(start)) {
    return refuse(
        " is an HTML or XML page, not the data: perhaps an error or a login. "
        "Use the link that downloads the file itself.");
  }
  if (FirstZipMember(start).ends_with("/data.pkl") || start.substr(0, 24).contains(kTorchMagic)) {
    return PickleRefused(file.path());
  }
  return {};
}

std::string_view FirstZipMember(std::string_view start) {
  if (start.size() < 30 || !start.starts_with("PK\3\4")) return {};
  uint16_t size = 0;
  std::memcpy(&size, &start[26], sizeof size);
  return start.substr(30, size);
}

bool IsPickleName(std::string_view name) {
  constexpr std::array kSuffixes = {".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".bin.index.json"};
  return (name.contains("pytorch_model") && name.ends_with(".bin")) ||
         std::ranges::any_of(kSuffixes, [&](const char* suffix) { return name.ends_with(suffix); });
}

Result<bool> MayBePickle(const File& file, std::string_view start) {
  if (start.starts_with("PK\3\4")) return true;
  if (start.size() < 3 || start[0] != '\x80' || start[1] < 2 || start[1] > 5) return false;
  return file.ReadString(file.size() - 1, 1).transform([](const std::string& last) {
    return last == ".";
  });
}

Failure PickleRefused(const std::string& path) {
  return Fail(kSourceUnsupported, Quote(path),
              " is a PyTorch checkpoint or another pickle. Reading one runs ",
              "code, so the server never does. Load it in a builder for resident.torch.share, ",
              "or save it as safetensors.");
}

Failure NotOfFormat(const File& file, std::string_view format) {
  return Fail(kSourceMalformed, Quote(file.path()), " is not in the ", format,
              " format: it begins with ", Quote(file.ReadString(0, 24).value_or("")),
              ". Download it again, or give the format \"raw\" to share its bytes as they are.");
}

}  // namespace resident::server
