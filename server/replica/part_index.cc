#include "server/replica/part_index.h"

namespace resident::server {

void PartIndex::AddUser(const Part& part, Replica& user) {
  by_id_.try_emplace(part.id, part).first->second.users.insert(&user);
  by_origin_.emplace(part.origin, part.id);
}

bool PartIndex::RemoveUser(const Part& part, Replica& user) {
  const auto entry = by_id_.find(part.id);
  if (entry == by_id_.end() || !entry->second.users.erase(&user)) return false;
  if (!entry->second.users.empty()) return false;
  by_origin_.erase({part.origin, part.id});
  by_id_.erase(entry);
  return true;
}

const PartIndex::Entry* PartIndex::Find(const std::string& id) const {
  const auto entry = by_id_.find(id);
  return entry == by_id_.end() ? nullptr : &entry->second;
}

std::vector<const PartIndex::Entry*> PartIndex::WithOrigin(const std::string& origin) const {
  std::vector<const Entry*> entries;
  for (auto next = by_origin_.lower_bound({origin, ""});
       next != by_origin_.end() && next->first == origin; ++next) {
    entries.push_back(Find(next->second));
  }
  return entries;
}

}  // namespace resident::server
