// Register and Unregister.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/service/tenant_service.h"

namespace resident::server {

// As RegisterRequest.
struct RegisterCommand {
  std::string name;
  Source source;
  DeviceId device;
  DatasetOptions options;
  bool lazy = false;
  std::optional<Duration> deadline;
  bool ends_with_caller = false;  // Otherwise a load that has begun goes on if its caller leaves.
  bool may_borrow = false;
  uint64_t min_version = 0;  // A new version gets at least this number.
};

Result<DatasetPtr> Register(TenantService& service, const RegisterCommand& command,
                            const CancellationToken& token = {});

// A Register with `validate_only`.
Status ValidateRegister(const TenantService& service, RegisterCommand command,
                        const CancellationToken& token);

// It also ends any load for the name whose callers have all left.
Status Unregister(TenantService& service, const std::string& name);

struct Registered {
  DatasetPtr dataset;
  Owned<RetentionRef> retention;  // While it lives, the name and what was loaded for it stay.
};

// The steps that Register shares with an Acquire by source: opens the source, loads it into each of
// `placements`, and then stores the name. A failure leaves nothing behind.
Result<Registered> RegisterSource(TenantService& service, const Registry::ChangeNumber& number,
                                  const RegisterCommand& command,
                                  const std::vector<Placement>& placements, RequestState& request);

}  // namespace resident::server
