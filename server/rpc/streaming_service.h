#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <string>

#include "server/rpc/subject.h"

namespace resident::server {

// resident.v1.Streaming.
std::unique_ptr<grpc::Service> NewStreamingService(const Subject& subject,
                                                   std::string handle_socket);

}  // namespace resident::server
