#pragma once

#include <optional>
#include <string>

#include "server/catalog/catalog.h"

namespace resident::server {

// As ReadRequest.
struct ReadCommand {
  std::string name;
  uint64_t version = 0;
  DeviceId device;
  std::optional<std::string> tensor;
};

// Of a lease that the server takes for itself.
LeaseTerms ServersTerms(const Replicas::Lifeline& lifeline);

// Passes a replica's bytes to `sink`, under a lease as any reader would take.
Status ReadBytes(Catalog& catalog, const ReadCommand& command, const Memory::Sink& sink,
                 const Patience& patience);

}  // namespace resident::server
