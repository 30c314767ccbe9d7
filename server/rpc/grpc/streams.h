// Hold and Watch, the calls that stay open for as long as their callers like. They use no thread
// while they wait for an event. Each call's object owns itself until gRPC is done with it.
#pragma once

#include <grpcpp/grpcpp.h>

#include <string>

#include "resident/v1/residency.pb.h"
#include "server/base/quota.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// Converts `status`, and adds the reason of an error to the call's trailing metadata.
grpc::Status ToGrpc(grpc::ServerContextBase& context, const Status& status);

grpc::ServerWriteReactor<v1::HoldResponse>* StartHold(grpc::CallbackServerContext& context,
                                                      ConcurrencyLimiter& limiter,
                                                      LeaseTable& leases, const LeaseId& lease);

grpc::ServerWriteReactor<v1::WatchResponse>* StartWatch(grpc::CallbackServerContext& context,
                                                        ConcurrencyLimiter& limiter,
                                                        TenantService& service,
                                                        const std::string& name);

}  // namespace resident::server
