#include "server/rpc/permissions.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "absl/strings/numbers.h"

namespace resident::server {
namespace {

constexpr uint32_t kUnchanged = -1;

template <typename Entry>
Result<uint32_t> IdOf(const std::string& name, const char* kind, Entry* (*look_up)(const char*),
                      uint32_t Entry::* id) {
  if (name.empty()) return kUnchanged;
  if (uint32_t number = 0; absl::SimpleAtoi(name, &number)) return number;
  if (const Entry* entry = look_up(name.c_str())) return entry->*id;
  return Fail(kInvalidArgument, "this machine has no ", kind, " ", Quote(name),
              ". Give its number.");
}

}  // namespace

Status PrepareDirectoryOf(const std::string& socket) {
  std::filesystem::path directory;
  for (const auto& step : std::filesystem::path(socket).parent_path()) {
    directory /= step;
    if (mkdir(directory.c_str(), 0) == 0) chmod(directory.c_str(), 0755);  // Whatever the umask.
  }
  struct stat status{};
  if (stat(directory.c_str(), &status) != 0) {
    return Fail(kSystemFailed, "cannot create ", Quote(directory.native()),
                ". Create it for the server's user, or put the socket elsewhere.");
  }
  if ((status.st_uid == geteuid() || status.st_uid == 0) && !(status.st_mode & 022)) return {};
  return Fail(kNotPermitted, "others can write to ", Quote(directory.native()),
              ", and so could replace the socket. Give it a directory of the server's own.");
}

Status SetPermissions(const std::string& path, const Permissions& permissions) {
  ASSIGN_OR_RETURN(const uid_t owner, IdOf(permissions.owner, "user", getpwnam, &passwd::pw_uid));
  ASSIGN_OR_RETURN(const gid_t gid, IdOf(permissions.group, "group", getgrnam, &group::gr_gid));
  if (lchown(path.c_str(), kUnchanged, gid) == 0 && chmod(path.c_str(), permissions.mode) == 0 &&
      lchown(path.c_str(), owner, kUnchanged) == 0) {
    return {};
  }
  return Fail(kSystemFailed, "cannot set who may use ", Quote(path), ": ", ErrnoText(),
              ". Another owner needs root, and a group needs the server's user among its members.");
}

}  // namespace resident::server
