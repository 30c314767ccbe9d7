// The cluster's other nodes, as the service layer sees them. peers.proto gives the contracts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/digest.h"
#include "server/base/cancellation.h"
#include "server/base/clock.h"
#include "server/model/layout.h"
#include "server/model/source.h"
#include "server/sources/file.h"

namespace resident::server {

// As LocateRequest.
struct PeerQuery {
  std::string tenant;
  std::string name;
  std::string key;
  std::string content;
  std::string origin;
};

// What one node has, as LocateResponse.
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
  bool busy = false;
  std::vector<std::string> referrals;
  bool coordinated = false;
  bool streams = false;
};

struct PeerAnswers {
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

  // Asks all the listed peers at once. It skips those that have stopped answering, until they pass
  // a health check, and counts them as unanswered.
  virtual PeerAnswers Locate(const PeerQuery& query) = 0;

  // The same for the nodes at these addresses, which need not be listed.
  virtual PeerAnswers Ask(const std::vector<std::string>& addresses, const PeerQuery& query) = 0;

  // Looks for nodes that have joined since the last health check. Returns whether there are any.
  virtual bool Discover() = 0;

  // Fails with SOURCE_UNAVAILABLE, also soon after `token` is cancelled.
  virtual Result<Description> Describe(const std::string& tenant, const Holding& holding,
                                       bool with_digest, const CancellationToken& token) = 0;

  // The bytes as they lie in a replica. Reads fail as Describe does, or with TOO_MANY_REQUESTS if
  // the node is busy.
  virtual FilePtr Open(const std::string& tenant, const Holding& holding, uint64_t size,
                       const CancellationToken& token) = 0;

  // Records how a transfer ended, and the count of right bytes that it brought.
  virtual void Report(const std::string& tenant, const Holding& holding, uint64_t bytes,
                      const Status& outcome) = 0;
};

}  // namespace resident::server
