#include "client/cli/server.h"

#include "client/requests.h"
#include "client/target.h"

namespace resident::cli {

std::filesystem::path InBundle(const std::string& path) {
  std::error_code unknown;
  return std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path().parent_path() /
         path;
}

Result<v1::Source> SourceAt(const std::string& location, const client::Interpretation& how) {
  client::Arena arena;
  ASSIGN_OR_RETURN(const auto* source, client::NewSource(arena, location, how));
  return Server::Parse<v1::Source>(arena.Serialize(resident_v1_Source_serialize, source));
}

Server::Server(SocketPath socket) : client_(std::move(socket), InBundle("bin/residentd")) {}

Result<v1::GetStatusResponse> Server::GetStatus() {
  return Call<v1::GetStatusResponse>("GetStatus", v1::GetStatusRequest());
}

Result<std::string> Server::DeviceFor(const std::string& typed) {
  if (typed.empty() || typed == "all" || typed == HostCacheId().text) return typed;
  RETURN_IF_ERROR(client::CheckText("device", typed));
  if (!typed.starts_with("GPU-")) {
    ASSIGN_OR_RETURN(const client::Target target, client::Target::Named(typed));
    return target.id().text;
  }
  // Resolving a UUID or a UUID prefix needs no GPU in this process.
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, GetStatus());
  std::vector<std::string> matches;
  for (const v1::Device& device : status.devices()) {
    if (device.id().starts_with(typed)) matches.push_back(device.id());
  }
  return matches.size() == 1 ? matches.front() : typed;
}

}  // namespace resident::cli
