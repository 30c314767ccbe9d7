#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/replica/composition.h"

namespace resident::server {

struct Replica;

// The parts that replicas use, by id and by origin. Not thread-safe.
class PartIndex {
 public:
  struct Entry {
    Part part;
    std::set<Replica*> users;
  };

  void AddUser(const Part& part, Replica& user);

  // Returns whether that was the part's last user. The caller's `part` still keeps the memory.
  bool RemoveUser(const Part& part, Replica& user);

  // Null if no replica uses such a part.
  const Entry* Find(const std::string& id) const;

  std::vector<const Entry*> WithOrigin(const std::string& origin) const;

 private:
  std::map<std::string, Entry> by_id_;
  std::set<std::pair<std::string, std::string>> by_origin_;  // Of an origin and an id.
};

}  // namespace resident::server
