#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace resident::server {

// The process that makes a request. It is for display only: two containers' pids may be equal.
struct Reader {
  bool operator==(const Reader&) const = default;

  uint32_t pid = 0;
  std::string program;
  std::string command;
  std::string pod;
};

// On whose behalf memory is loaded or freed.
struct Requester {
  std::string tenant;
  std::string dataset;                   // Empty if the memory is for the process's own use.
  std::shared_ptr<const Reader> reader;  // Null if the request does not name its process.
};

}  // namespace resident::server
