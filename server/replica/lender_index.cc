#include "server/replica/lender_index.h"

#include <algorithm>
#include <ranges>

#include "common/owned.h"

namespace resident::server {
namespace {

// Many replicas may have a key, and most of those then share the memory.
constexpr size_t kMaxLenders = 16;

}  // namespace

LenderIndex::Key LenderIndex::KeyOf(const ByteRange& piece, std::string_view sample) {
  return std::hash<std::string>()(Cat(piece.size, " ", sample)) | 1;
}

std::shared_ptr<void> LenderIndex::Add(const std::string& replica_id, const std::string& scope,
                                       std::span<const Piece> pieces, std::vector<Key> keys) {
  Entry added{{replica_id}, std::hash<std::string>()(scope)};
  for (const Piece& piece : pieces) added.sizes.insert(piece.size);
  auto listing =
      std::make_shared<Owned<std::string>>(replica_id, std::bind_front(&LenderIndex::Remove, this));
  const MutexLock lock(mutex_);
  const auto [position, is_new] = entries_.try_emplace(replica_id, std::move(added));
  if (!is_new) return listing;
  Entry& entry = position->second;
  for (const uint64_t size : entry.sizes) {
    by_size_.emplace(entry.scope, size, &entry);
    unsampled_by_size_.emplace(entry.scope, size, &entry);
  }
  if (!keys.empty()) IndexKeys(entry, std::move(keys));
  return listing;
}

void LenderIndex::SetKeys(const std::string& replica_id, std::vector<Key> keys) {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(replica_id);
  if (entry != entries_.end() && !entry->second.lender.keys)
    IndexKeys(entry->second, std::move(keys));
}

bool LenderIndex::HasAnyOfSize(const std::string& scope, uint64_t piece_size) const {
  const MutexLock lock(mutex_);
  return !Matches(by_size_, scope, piece_size, 1).empty();
}

std::vector<std::string> LenderIndex::Unsampled(const std::string& scope,
                                                uint64_t piece_size) const {
  const MutexLock lock(mutex_);
  std::vector<std::string> ids;
  for (const Entry* entry : Matches(unsampled_by_size_, scope, piece_size, SIZE_MAX)) {
    ids.push_back(entry->lender.replica_id);
  }
  return ids;
}

std::vector<LenderIndex::Lender> LenderIndex::Find(const std::string& scope,
                                                   std::span<const Key> keys) const {
  const MutexLock lock(mutex_);
  std::set<const Entry*> found;
  for (const Key key : keys) {
    for (const Entry* entry : Matches(by_key_, scope, key, kMaxLenders)) found.insert(entry);
  }
  std::vector<std::pair<size_t, const Entry*>> ranked;
  for (const Entry* entry : found) {
    size_t count = 0;
    for (const Key key : keys) count += by_key_.count({entry->scope, key, entry});
    ranked.emplace_back(count, entry);
  }
  std::ranges::sort(ranked, std::greater());
  std::vector<Lender> lenders;
  for (const Entry* entry : ranked | std::views::values | std::views::take(kMaxLenders)) {
    lenders.push_back(entry->lender);
  }
  return lenders;
}

std::vector<const LenderIndex::Entry*> LenderIndex::Matches(const Index& index,
                                                            const std::string& scope,
                                                            uint64_t value, size_t limit) {
  const uint64_t hash = std::hash<std::string>()(scope);
  std::vector<const Entry*> matches;
  for (auto next = index.lower_bound({hash, value, nullptr});
       next != index.end() && matches.size() < limit; ++next) {
    const auto& [own_scope, own_value, entry] = *next;
    if (own_scope != hash || own_value != value) break;
    matches.push_back(entry);
  }
  return matches;
}

void LenderIndex::IndexKeys(Entry& entry, std::vector<Key> keys) {
  for (const uint64_t size : entry.sizes) unsampled_by_size_.erase({entry.scope, size, &entry});
  for (const Key key : keys) by_key_.emplace(entry.scope, key, &entry);
  entry.lender.keys = std::make_shared<const std::vector<Key>>(std::move(keys));
}

void LenderIndex::Remove(const std::string& replica_id) {
  const MutexLock lock(mutex_);
  const auto removed = entries_.extract(replica_id);
  if (!removed) return;
  const Entry& entry = removed.mapped();
  for (const uint64_t size : entry.sizes) {
    by_size_.erase({entry.scope, size, &entry});
    unsampled_by_size_.erase({entry.scope, size, &entry});
  }
  if (!entry.lender.keys) return;
  for (const Key key : *entry.lender.keys) by_key_.erase({entry.scope, key, &entry});
}

}  // namespace resident::server
