// The cluster's other nodes, as the catalog sees them. peers.proto gives the contracts.
#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "server/loader/opened_source.h"
#include "server/model/content.h"

namespace resident::server {

// As LocateRequest.
struct Query {
  std::string tenant;
  std::string name;
  std::string key;
  std::string content;
  std::string origin;
};

// As LocateResponse.
struct Holding {
  std::string address;  // Where the answer came from.
  std::string node;
  std::string name;
  std::string content;
  uint64_t version = 0;
  Stamp made = 0;
  bool copied = false;
  bool resident = false;
  bool loadable = false;
  Stamp removed = 0;
  Stamp bid = 0;
  uint32_t fed_nodes = 0;
  uint64_t sent_bytes = 0;
};

struct Survey {
  std::vector<Holding> holdings;  // One from each node that answered, even if it has nothing.
  size_t unanswered = 0;
};

// As DescribeResponse.
struct Description {
  Layout layout;
  Sighting sighting;
  int32_t priority = 0;
  std::optional<Digest> digest;
};

// Thread-safe.
class Peers {
 public:
  virtual ~Peers() = default;

  // Asks them all at once. Unless it is `thorough`, it leaves out those that have stopped
  // answering.
  virtual Survey Locate(const Query& query, bool thorough) = 0;

  // This and a file's reads fail with SOURCE_UNAVAILABLE, and soon after `stop`.
  virtual Result<Description> Describe(const std::string& tenant, const Holding& holding,
                                       bool with_digest, const std::stop_token& stop) = 0;

  // The bytes as they lie in a replica. A busy node fails its reads with TOO_MANY_REQUESTS.
  virtual FilePtr Open(const std::string& tenant, const Holding& holding, uint64_t size,
                       const std::stop_token& stop) = 0;

  // Takes note of how a transfer ended, and of the right bytes that it brought.
  virtual void Report(const std::string& tenant, const Holding& holding, uint64_t bytes,
                      const Status& outcome) = 0;
};

}  // namespace resident::server
