#include "server/service/damage.h"

#include <algorithm>
#include <set>

namespace resident::server {
namespace {

// The ids of the parts that have the wrong blocks.
struct WrongParts {
  std::set<std::string> certain;
  std::set<std::string> possible;
};

WrongParts FindWrongParts(const ReplicaView& replica, const Digest& found) {
  const Digest* expected = replica.spec.content->digest();
  const Composition& composition = *replica.composition;
  WrongParts wrong;
  for (size_t block = 0; expected && block < found.size(); ++block) {
    if (HashMatches(expected->at(block), found[block])) continue;
    const uint64_t offset = block * kBlockSize;
    std::set<std::string> ids;
    for (const Arrangement::Run& run : composition.arrangement.RunsOf(
             {offset, std::min(kBlockSize, replica.spec.size - offset)})) {
      ids.insert(composition.parts[composition.Locate(run.position).first].id);
    }
    (ids.size() == 1 ? wrong.certain : wrong.possible).merge(ids);
  }
  return wrong;
}

// It is empty if the memory cannot be read.
Digest DigestNow(const TenantService& owner, const ReplicaView& replica) {
  return replica.memory->ComputeDigest(replica.spec.size, owner.stopping.token())
      .value_or(Digest());
}

Status Mark(TenantService& owner, const ReplicaRef& replica,
            const std::set<std::string>& part_ids) {
  owner.node.replicas.MarkDamaged(replica, part_ids);
  RETURN_IF_ERROR(owner.store->MarkDamaged(replica.View().id));
  for (const std::string& id : part_ids) RETURN_IF_ERROR(owner.store->MarkDamaged(id));
  return {};
}

}  // namespace

Status Condemn(TenantService& owner, const ReplicaRef& replica, const Digest& found) {
  const WrongParts wrong = FindWrongParts(replica.View(), found);
  Status stored = Mark(owner, replica, wrong.certain);
  for (const std::string& id : wrong.possible) {
    for (const ReplicaRef& user : owner.node.replicas.FindUsers(id)) {
      const WrongParts own = FindWrongParts(user.View(), DigestNow(owner, user.View()));
      if (own.certain.empty() && own.possible.empty()) continue;
      if (Status marked = Mark(owner, user, own.certain); !marked) stored = std::move(marked);
    }
  }
  return stored;
}

void CondemnSource(TenantService& owner, const std::string& replica_id) {
  const ReplicaRef replica = owner.node.replicas.FindById(replica_id);
  if (replica) std::ignore = Condemn(owner, replica, DigestNow(owner, replica.View()));
}

}  // namespace resident::server
