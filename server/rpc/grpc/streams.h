// The calls that stay open for as long as their callers like. They need no thread, and do nothing
// until there is news. Each owns itself until gRPC is done with it.
#pragma once

#include <grpcpp/grpcpp.h>

#include <string>

#include "resident/v1/residency.pb.h"
#include "server/base/quota.h"
#include "server/service/tenant_service.h"

namespace resident::server {

grpc::Status ToGrpc(grpc::ServerContextBase& context, const Status& status);

grpc::ServerWriteReactor<v1::HoldResponse>* StartHold(grpc::CallbackServerContext& context,
                                                      ConcurrencyLimiter& limiter,
                                                      LeaseTable& leases, const LeaseId& lease);

grpc::ServerWriteReactor<v1::WatchResponse>* StartWatch(grpc::CallbackServerContext& context,
                                                        ConcurrencyLimiter& limiter,
                                                        TenantService& service,
                                                        const std::string& name);

}  // namespace resident::server
