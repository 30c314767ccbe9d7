#include "client/cli/ready.h"

#include <algorithm>
#include <iostream>
#include <set>
#include <thread>

namespace resident::cli {
namespace {

Result<v1::GetDatasetResponse> Find(Server& server, const std::string& name) {
  v1::GetDatasetRequest request;
  request.set_name(name);
  return server.CallIfRunning<v1::GetDatasetResponse>("GetDataset", request);
}

// The kubelet puts the error message into the pod's events, so it names the most serious cause.
Status Check(Server& server, const std::vector<std::string>& names) {
  ASSIGN_OR_RETURN(const auto status, server.CallIfRunning<v1::GetStatusResponse>(
                                          "GetStatus", v1::GetStatusRequest()));
  std::vector<v1::PendingDataset> awaited;
  for (const v1::PendingDataset& pending : status.configuration().pending()) {
    const bool matters = names.empty()
                             ? pending.delays_readiness()
                             : std::ranges::contains(names, pending.name()) &&
                                   (pending.delays_readiness() || !Find(server, pending.name()));
    if (matters) awaited.push_back(pending);
  }
  if (!awaited.empty()) {
    const auto worst = std::ranges::max_element(awaited, {}, &v1::PendingDataset::reason);
    const std::string more = Cat(" `resident doctor` lists ", awaited.size() - 1, " more.");
    return Failure(Error{Code::kUnavailable, worst->reason(),
                         Cat(Quote(worst->name()), " is not ready: ", Describe(*worst, status),
                             awaited.size() > 1 ? more : "")});
  }
  for (const std::string& name : names) RETURN_IF_ERROR(Find(server, name));
  return {};
}

}  // namespace

Status Ready(Server& server, const std::vector<std::string>& names, bool wait) {
  for (std::set<std::string> printed_reasons;;
       std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    Status status = Check(server, names);
    if (status || !wait) return status;
    if (!printed_reasons.insert(status.error().reason).second) continue;
    std::cerr << "Waiting: " << Printable(status.error().message, 4096) << '\n';
  }
}

std::string Describe(const v1::PendingDataset& pending, const v1::GetStatusResponse& status) {
  const auto load = std::ranges::find(status.loads(), pending.name(), &v1::Load::name);
  if (load != status.loads().end() && load->loaded_bytes() > 0) {
    return Cat(ByteSize(load->loaded_bytes()), " of ", ByteSize(load->size()), " are loaded.");
  }
  return pending.error().empty() ? "it is about to load." : pending.error();
}

}  // namespace resident::cli
