// The part of ReplicaTable that keeps track of the parts that replicas share.
#include <algorithm>

#include "server/replica/replica_table.h"

namespace resident::server {

BufferPtr ReplicaTable::PeekPart(const std::string& id, const Device& target) const {
  const MutexLock lock(mutex_);
  const PartIndex::Entry* entry = parts_.Find(id);
  if (!entry) return nullptr;
  const bool is_usable = std::ranges::any_of(entry->users, [&](const Replica* user) {
    return user->state == ReplicaState::kResident &&
           user->spec.placement.device->is_host_cache() != target.is_host_cache();
  });
  return is_usable ? entry->part.buffer : nullptr;
}

std::vector<Part> ReplicaTable::HoldParts(const ReplicaRef& loading, std::span<const Part> wanted) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  Replica& replica = loading.replica();
  std::vector<Part> used = replica.composition ? replica.composition->parts : std::vector<Part>();
  std::vector<Part> found;
  for (const Part& part : wanted) {
    const Part* equal = FindEqualPart(part, *replica.spec.placement.device, replica);
    found.push_back(equal ? used.emplace_back(*equal) : Part());
  }
  UseParts(replica, std::move(used), cleanup);
  ChoosePendingVictims(cleanup);
  return found;
}

void ReplicaTable::HoldNewPart(const ReplicaRef& loading, const Part& part) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  std::vector<Part> used = loading.replica().used_parts;
  used.push_back(part);
  UseParts(loading.replica(), std::move(used), cleanup);
}

uint64_t ReplicaTable::BytesMissingIn(const Device& host_cache, const ReplicaRef& source) const {
  const MutexLock lock(mutex_);
  uint64_t bytes = 0;
  for (const Part& part : source.replica().composition->parts) {
    if (!FindEqualPart(part, host_cache, source.replica()))
      bytes += host_cache.Footprint(part.size);
  }
  return bytes;
}

std::vector<ReplicaRef> ReplicaTable::FindUsers(const std::string& part_id) {
  std::vector<ReplicaRef> users;
  const MutexLock lock(mutex_);
  const PartIndex::Entry* entry = parts_.Find(part_id);
  if (!entry) return users;
  for (const Replica* user : entry->users) {
    if (user->state == ReplicaState::kResident) users.push_back(NewRef(by_id_.at(user->id)));
  }
  return users;
}

void ReplicaTable::SetAudience(const ReplicaRef& loading, std::string audience) {
  const MutexLock lock(mutex_);
  loading.replica().spec.audience = std::move(audience);
}

void ReplicaTable::SetListing(const ReplicaRef& replica, std::shared_ptr<void> listing) {
  const MutexLock lock(mutex_);
  replica.replica().listing.swap(listing);
}

void ReplicaTable::AwaitTurn(const ReplicaRef& loading, const std::string& turn, Duration patience,
                             const CancellationToken& token) {
  const MutexLock lock(mutex_);
  Replica& replica = loading.replica();
  std::set<std::string> awaited;
  const auto is_ahead = [&](const Replica* each) {
    return each != &replica && each->turns.contains(turn) && !awaited.contains(each->id);
  };
  const std::set<Replica*>& loads = owners_.at(replica.spec.owner).loading;
  for (auto next = loads.begin(); (next = std::ranges::find_if(loads, is_ahead)) != loads.end();) {
    const ReplicaPtr other = by_id_.at((*next)->id);
    awaited.insert(other->id);
    other->load->RaiseUrgency(replica.load->urgency());
    while (other->state == ReplicaState::kLoading && !other->shortage && !token.stop_requested()) {
      const uint64_t before = other->load->loaded;
      if (!other->changed.Wait(mutex_, token, Now() + patience) && other->load->loaded == before)
        break;
    }
  }
  replica.turns.insert(turn);
}

void ReplicaTable::Confine(const Content& content, const std::string& audience) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  bool has_retired_any = false;
  for (const ReplicaPtr& replica : SetOf(content).replicas) {
    std::string& own = replica->spec.audience;
    if (own.empty() || own == audience || replica->is_retired) continue;
    const bool is_alone = replica->state == ReplicaState::kResident && replica->is_canonical() &&
                          parts_.Find(replica->used_parts.front().id)->users.size() == 1;
    if (is_alone) own.clear();
    replica->is_retired = !is_alone;
    has_retired_any |= !is_alone;
  }
  if (has_retired_any) ApplyRetention(content, cleanup);
}

// Changes which parts a replica uses. One that is being evicted keeps them, but does not count.
void ReplicaTable::UseParts(Replica& replica, std::vector<Part> parts, Cleanup& cleanup) {
  for (Part& old : replica.used_parts) {
    parts_.RemoveUser(old, replica);
    cleanup.Drop(std::move(old.buffer));
  }
  replica.used_parts = std::move(parts);
  if (replica.state == ReplicaState::kEvicting) return;
  for (const Part& part : replica.used_parts) parts_.AddUser(part, replica);
}

// A part on the device that has the bytes of `wanted`, and that `user` may share, or null.
const Part* ReplicaTable::FindEqualPart(const Part& wanted, const Device& device,
                                        const Replica& user) const {
  const std::string& audience = user.spec.audience;
  if (audience.empty()) return nullptr;
  const auto may_lend = [&](const Replica* other) {
    return (other == &user || other->state == ReplicaState::kResident) &&
           other->spec.placement.device == &device && other->spec.audience == audience;
  };
  for (const PartIndex::Entry* entry : parts_.WithOrigin(wanted.origin)) {
    if (std::ranges::any_of(entry->users, may_lend)) return &entry->part;
  }
  return nullptr;
}

std::vector<PartUse> ReplicaTable::PartUsesOf(const Replica& replica, const Device* device) const {
  std::vector<PartUse> uses;
  uses.reserve(replica.used_parts.size());
  for (const Part& part : replica.used_parts) {
    uses.push_back({part.buffer.get(),
                    replica.spec.placement.BytesOn(device, part.buffer->footprint()),
                    parts_.Find(part.id)->users.size()});
  }
  return uses;
}

}  // namespace resident::server
