#include "client/cli/verify.h"

#include <algorithm>
#include <iostream>

#include "client/cli/output.h"

namespace resident::cli {
namespace {

bool IsDamaged(const v1::Verdict& verdict) {
  return verdict.replica().state() == v1::REPLICA_STATE_DAMAGED;
}

std::string FindingOf(const v1::Verdict& verdict) {
  if (IsDamaged(verdict)) {
    return Cat("damaged within ", ByteSize(verdict.damaged_bytes()), ", from the block at byte ",
               verdict.first_damaged_offset(), ". ",
               verdict.reload_reason().empty()
                   ? "New readers get a fresh copy."
                   : "It cannot be reloaded: " + Printable(verdict.reload_error(), 4096),
               verdict.replica().shared_bytes()
                   ? " Datasets that share its memory may be damaged too: see `resident ls`."
                   : "");
  }
  if (verdict.unchecked_bytes() == 0) return "intact.";
  return Cat("no damage found, but ", ByteSize(verdict.unchecked_bytes()),
             " came without a digest.");
}

}  // namespace

Status Verify(Server& server, v1::VerifyRequest request, bool json) {
  ASSIGN_OR_RETURN(*request.mutable_device(), server.DeviceFor(request.device()));
  if (request.device() == "all") request.clear_device();
  ASSIGN_OR_RETURN(const auto response, server.Call<v1::VerifyResponse>("Verify", request));
  const std::string name = Printable(request.name(), SIZE_MAX);
  if (json) {
    PrintJson(response);
  } else if (response.verdicts().empty()) {
    std::cout << name << " is not resident, so there is nothing to check.\n";
  } else {
    for (const v1::Verdict& verdict : response.verdicts()) {
      std::cout << name << " version " << verdict.replica().version() << " on "
                << ShortDevice(verdict.replica().device()) << ": " << FindingOf(verdict) << '\n';
    }
  }
  if (std::ranges::none_of(response.verdicts(), IsDamaged)) return {};
  return Fail(kReplicaInUse, Quote(request.name()), " was damaged. Restart any readers that ",
              "`resident show` lists for the damaged replica.");
}

}  // namespace resident::cli
