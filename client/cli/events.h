#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/cli/server.h"

namespace resident::cli {

// Prints the events of the datasets that `names` gives, or all. With `json`, each line is an
// object. With `follow` it goes on until it is interrupted, also across a restart of the server.
Status PrintEvents(Server& server, const std::vector<std::string>& names, bool follow, bool json);

// The events of the caller's own datasets, oldest first. An older server has none.
std::vector<v1::Event> OwnEvents(Server& server);

// Why datasets have left memory, as far as the server remembers.
class EvictionHistory {
 public:
  explicit EvictionHistory(Server& server);

  // Returns text such as "evicted 3m ago, because it was idle", or "". `name` may be a plain one.
  std::string Explain(const std::string& name) const;

 private:
  std::map<std::string, v1::Event> latest_;  // By dataset.
};

}  // namespace resident::cli
