#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "server/base/mutex.h"
#include "server/model/pieces.h"

namespace resident::server {

// Finds the replicas that may have a piece's bytes, by its size and its sample. A match proves
// nothing. A replica is sampled only once another has a piece of the same size. Replicas can share
// only within a scope, which stands for a device and an audience. Thread-safe.
class LenderIndex {
 public:
  // A hash of a piece's size and its sample. It is never zero.
  using Key = uint64_t;
  static Key KeyOf(const ByteRange& piece, std::string_view sample);

  // Lists a replica for as long as the result lives. `keys` has one for each piece, or is empty.
  std::shared_ptr<void> Add(const std::string& replica_id, const std::string& scope,
                            std::span<const Piece> pieces, std::vector<Key> keys);

  // Gives a replica that is still listed its keys.
  void SetKeys(const std::string& replica_id, std::vector<Key> keys);

  bool HasAnyOfSize(const std::string& scope, uint64_t piece_size) const;

  // The ids of the replicas that have a piece of that size, and no keys.
  std::vector<std::string> Unsampled(const std::string& scope, uint64_t piece_size) const;

  struct Lender {
    std::string replica_id;
    std::shared_ptr<const std::vector<Key>> keys;
  };

  // A few of the replicas that have some of the keys, and first those that have the most.
  std::vector<Lender> Find(const std::string& scope, std::span<const Key> keys) const;

 private:
  struct Entry {
    Lender lender;
    uint64_t scope;  // The scope's hash.
    std::set<uint64_t> sizes;
  };

  // Of a scope's hash, a size or a key, and an entry that has it.
  using Index = std::set<std::tuple<uint64_t, uint64_t, const Entry*>>;

  static std::vector<const Entry*> Matches(const Index& index, const std::string& scope,
                                           uint64_t value, size_t limit);
  void IndexKeys(Entry& entry, std::vector<Key> keys) REQUIRES(mutex_);
  void Remove(const std::string& replica_id);

  mutable Mutex mutex_;
  std::map<std::string, Entry> entries_ GUARDED_BY(mutex_);
  Index by_size_ GUARDED_BY(mutex_);
  Index unsampled_by_size_ GUARDED_BY(mutex_);
  Index by_key_ GUARDED_BY(mutex_);
};

}  // namespace resident::server
