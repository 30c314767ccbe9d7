#include "server/store/metadata_store.h"

#include <algorithm>
#include <ranges>

#include "server/model/records.h"
#include "server/store/schema.h"

namespace resident::server {
namespace {

using Row = Database::Row;

// A version floor is stored as a removed row, under a name that no dataset can have.
constexpr const char* kAutomaticFloor = "*automatic";
constexpr const char* kOtherFloor = "*other";

// A name of the automatic form ends in "-" and 12 or 16 hexadecimal digits. That rule is part of
// the format: a name must always look to the floor that it was folded into.
const char* FloorNameOf(std::string_view name) {
  const size_t dash = name.find_last_not_of("0123456789abcdef");
  if (dash == std::string_view::npos || name[dash] != '-') return kOtherFloor;
  const size_t digits = name.size() - dash - 1;
  return digits == 12 || digits == 16 ? kAutomaticFloor : kOtherFloor;
}

template <typename T>
Result<T> Decode(const Database& database, T (*decode)(const std::string&),
                 const std::string& bytes) {
  try {
    return decode(bytes);
  } catch (const std::exception&) {
    return database.Damaged("a record cannot be read");
  }
}

Result<std::shared_ptr<Content>> DecodeContent(const Database& database, const Row& row) {
  ASSIGN_OR_RETURN(Layout layout, Decode(database, DecodeLayout, row.Bytes(1)));
  auto content = std::make_shared<Content>(row.Bytes(0), std::move(layout));
  if (row.Bytes(2) == kDigestAlgorithm) content->ConfirmDigest(DigestFrom(row.Bytes(3)));
  return content;
}

Status InsertContent(Database& database, const std::string& id, const std::string& layout) {
  return database.Run(
      "INSERT OR IGNORE INTO contents (id, layout, checksum, digest_checksum) "
      "VALUES (?1, ?2, checksum(?1, ?2), checksum(NULL, NULL))",
      {id, Database::Blob{layout}});
}

Status UpdateDigest(Database& database, const Content& content) {
  const Digest* digest = content.digest();
  if (!digest) return {};
  return database.Run(
      "UPDATE contents SET digest_algorithm = ?1, digest = ?2, digest_checksum = checksum(?1, ?2) "
      "WHERE id = ?3 AND digest IS NULL",
      {kDigestAlgorithm, Database::Blob{BytesOf(*digest)}, content.id()});
}

Status DeleteIfUnnamed(Database& database, const std::string& content_id) {
  return database.Run(
      "DELETE FROM contents WHERE id = ? AND "
      "NOT EXISTS (SELECT 1 FROM datasets WHERE content = id)",
      {content_id});
}

// Raises a name's version and removal stamp. A name that has no row gets a removed one.
Status RaiseHistory(Database& database, const std::string& name, uint64_t version, Stamp removed) {
  return database.Run(
      "INSERT INTO datasets VALUES (?1, ?2, NULL, x'', 0, 0, 0, 0, 0, 0, 0, 0, 0, ?3, NULL) "
      "ON CONFLICT (name) DO UPDATE SET version = max(version, ?2), removed = max(removed, ?3)",
      {name, static_cast<int64_t>(version), removed});
}

Status UpdateChecksum(Database& database, const std::string& name) {
  return database.Run(Cat("UPDATE datasets SET checksum = ", kDatasetChecksum, " WHERE name = ?"),
                      {name});
}

}  // namespace

struct MetadataStore::RowSummary {
  Status ReadNames(Database& database, const char* clause, Database::Values values = {}) {
    const auto add = [&](const Row& row) {
      names.emplace_back(row.Bytes(0), row.Integer(1), row.Integer(2), row.Integer(3) != 0);
      return Status();
    };
    return database.Run(
        Cat("SELECT name, version, removed, content IS NULL FROM datasets ", clause), values, add);
  }

  Status ReadContents(Database& database, const char* clause, Database::Values values = {}) {
    const auto add = [&](const Row& row) {
      if (row.Integer(1)) contents_without_digest.insert(row.Bytes(0));
      if (!row.Integer(2)) unnamed_contents.insert(row.Bytes(0));
      return Status();
    };
    return database.Run(Cat("SELECT id, digest IS NULL, "
                            "EXISTS (SELECT 1 FROM datasets WHERE content = id) FROM contents ",
                            clause),
                        values, add);
  }

  std::vector<std::tuple<std::string, uint64_t, Stamp, bool>> names;
  std::set<std::string> unnamed_contents;
  std::set<std::string> contents_without_digest;
};

Result<std::unique_ptr<MetadataStore>> MetadataStore::Open(const std::string& directory) {
  ASSIGN_OR_RETURN(Database database, OpenCatalogFile(directory));
  RowSummary rows;
  std::deque<std::string> damaged;
  RETURN_IF_ERROR(database.Transaction([&]() -> Status {
    RETURN_IF_ERROR(rows.ReadNames(database, "ORDER BY removed, rowid"));
    RETURN_IF_ERROR(rows.ReadContents(database, ""));
    return database.Run("SELECT id FROM damaged_replicas ORDER BY rowid", {}, [&](const Row& row) {
      damaged.push_back(row.Bytes(0));
      return Status();
    });
  }));
  std::unique_ptr<MetadataStore> owner(new MetadataStore(std::move(database)));
  MetadataStore& store = *owner;
  const MutexLock lock(store.mutex_);
  store.Remember(std::move(rows));
  store.damaged_replicas_ = std::move(damaged);
  return owner;
}

Result<std::vector<Registration>> MetadataStore::ReadAll() {
  const KeyedMutex::Guard turn = connection_.Lock("");
  std::map<std::string, std::shared_ptr<Content>> contents;
  RETURN_IF_ERROR(database_.Run("SELECT id, layout, digest_algorithm, digest FROM contents", {},
                                [&](const Row& row) -> Status {
                                  ASSIGN_OR_RETURN(contents[row.Bytes(0)],
                                                   DecodeContent(database_, row));
                                  return {};
                                }));

  std::vector<Registration> all;
  const auto read = [&](const Row& row) -> Status {
    ASSIGN_OR_RETURN(Sighting sighting, Decode(database_, DecodeSighting, row.Bytes(3)));
    all.push_back(
        {.version = std::make_shared<Version>(row.Bytes(0), row.Integer(1), contents[row.Bytes(2)]),
         .sighting = std::move(sighting),
         .options = {.handle_kind = static_cast<HandleKind>(row.Integer(4)),
                     .pinned = row.Integer(5) != 0,
                     .automatic = row.Integer(6) != 0,
                     .declared = row.Integer(7) != 0,
                     .durable = row.Integer(8) != 0,
                     .copied = row.Integer(9) != 0,
                     .priority = static_cast<int32_t>(row.Integer(10)),
                     .cache_bytes = static_cast<uint64_t>(row.Integer(11))},
         .made = row.Integer(12)});
    if (!all.back().options.pinned) return {};
    ASSIGN_OR_RETURN(all.back().pinned_on, Decode(database_, DecodePinnedOn, row.Bytes(3)));
    return {};
  };
  RETURN_IF_ERROR(
      database_.Run("SELECT name, version, content, sighting, handle_kind, "
                    "pinned, automatic, declared, durable, copied, priority, cache_bytes, made "
                    "FROM datasets JOIN contents ON content = id",
                    {}, read));
  return all;
}

Result<std::string> MetadataStore::ReceiptKey() {
  const KeyedMutex::Guard turn = connection_.Lock("");
  return database_.Text("SELECT key FROM receipt_key");
}

uint64_t MetadataStore::LastVersion(const std::string& name) const {
  const MutexLock lock(mutex_);
  auto found = names_.find(name);
  if (found == names_.end()) found = names_.find(FloorNameOf(name));
  return found == names_.end() ? 0 : found->second.version;
}

Stamp MetadataStore::LastRemoval(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto found = names_.find(name);
  return found == names_.end() ? 0 : found->second.removed;
}

Status MetadataStore::Put(const Registration& registration) {
  const auto& [version, sighting, options, made, pinned_on] = registration;
  const Content& content = *version->content;
  const std::string layout = EncodeLayout(content.layout());
  const std::string seen = EncodeSighting(sighting, pinned_on);

  RETURN_IF_ERROR(Change(version->name, content.id(), [&]() -> Status {
    RETURN_IF_ERROR(InsertContent(database_, content.id(), layout));
    RETURN_IF_ERROR(UpdateDigest(database_, content));
    return database_.Run(
        "INSERT OR REPLACE INTO datasets VALUES (?1, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
        "coalesce((SELECT removed FROM datasets WHERE name = ?1), 0), NULL)",
        {version->name, static_cast<int64_t>(version->number), content.id(), Database::Blob{seen},
         std::to_underlying(options.handle_kind), int64_t{options.pinned},
         int64_t{options.automatic}, int64_t{options.declared}, int64_t{options.durable},
         int64_t{options.copied}, int64_t{options.priority},
         static_cast<int64_t>(options.cache_bytes), made});
  }));
  // A PutDigest that came during the change found no row to add its digest to.
  std::ignore = PutDigest(content);
  return {};
}

Status MetadataStore::Remove(const std::string& name, Stamp when) {
  const auto remove = [&] {
    return database_.Run(
        "UPDATE datasets SET content = NULL, sighting = x'', removed = max(removed, ?) "
        "WHERE name = ?",
        {when, name});
  };
  RETURN_IF_ERROR(Change(name, "", remove, /*may_use_reserve=*/true));
  std::ignore = FoldOldRemovals(FloorNameOf(name));  // The next removal tries again.
  return {};
}

Status MetadataStore::NoteRemoval(const std::string& name, Stamp when) {
  if (when <= LastRemoval(name)) return {};
  // A new row starts from the version floor, since the name may have been folded into it.
  RETURN_IF_ERROR(
      Change(name, "", [&] { return RaiseHistory(database_, name, LastVersion(name), when); }));
  std::ignore = FoldOldRemovals(FloorNameOf(name));
  return {};
}

Status MetadataStore::PutDigest(const Content& content) {
  if (!content.digest()) return {};
  if (const MutexLock lock(mutex_); !contents_without_digest_.contains(content.id())) return {};
  return Change("", content.id(), [&] { return UpdateDigest(database_, content); });
}

Status MetadataStore::AddContent(const Content& content) {
  const std::string layout = EncodeLayout(content.layout());
  return Change("", content.id(), [&] { return InsertContent(database_, content.id(), layout); });
}

Status MetadataStore::RemoveContent(const std::string& content_id) {
  const auto remove = [&] { return DeleteIfUnnamed(database_, content_id); };
  return Change("", content_id, remove, /*may_use_reserve=*/true);
}

std::set<std::string> MetadataStore::UnnamedContents() const {
  const MutexLock lock(mutex_);
  return in_doubt_ ? std::set<std::string>() : unnamed_contents_;
}

Status MetadataStore::MarkDamaged(const std::string& replica_id) {
  if (const MutexLock lock(mutex_); !std::ranges::contains(damaged_replicas_, replica_id)) {
    damaged_replicas_.push_back(replica_id);
    while (damaged_replicas_.size() > kDamagedReplicasKept) damaged_replicas_.pop_front();
  }
  return Change("", "", [&]() -> Status {
    RETURN_IF_ERROR(
        database_.Run("INSERT OR IGNORE INTO damaged_replicas VALUES (?)", {replica_id}));
    return database_.Run(
        "DELETE FROM damaged_replicas WHERE rowid <= (SELECT max(rowid) FROM damaged_replicas) - ?",
        {int64_t{kDamagedReplicasKept}});
  });
}

bool MetadataStore::IsDamaged(const std::string& replica_id) const {
  const MutexLock lock(mutex_);
  return std::ranges::contains(damaged_replicas_, replica_id);
}

// Runs `change` in a transaction, and then updates memory from the rows of `name` and `content_id`,
// either of which may be empty. The name's previous content is deleted if no name has it now,
// unless it is durable: that row stays until BlobStore has removed the file.
Status MetadataStore::Change(const std::string& name, const std::string& content_id,
                             const std::function<Status()>& change, bool may_use_reserve) {
  std::string previous;
  RowSummary rows;
  const auto body = [&]() -> Status {
    rows = {};
    ASSIGN_OR_RETURN(previous,
                     database_.Text("SELECT content FROM datasets WHERE name = ?", {name}));
    ASSIGN_OR_RETURN(const bool was_durable,
                     database_.Integer("SELECT durable FROM datasets WHERE name = ?", {name}));
    RETURN_IF_ERROR(change());
    RETURN_IF_ERROR(UpdateChecksum(database_, name));
    if (!was_durable) RETURN_IF_ERROR(DeleteIfUnnamed(database_, previous));
    RETURN_IF_ERROR(rows.ReadNames(database_, "WHERE name = ?", {name}));
    return rows.ReadContents(database_, "WHERE id IN (?, ?)", {previous, content_id});
  };
  const KeyedMutex::Guard turn = connection_.Lock("");
  const Status status =
      may_use_reserve ? database_.TransactionWithReserve(body) : database_.Transaction(body);

  const MutexLock lock(mutex_);
  in_doubt_ = database_.is_in_doubt();
  RETURN_IF_ERROR(status);
  for (const std::string& id : {previous, content_id}) {
    unnamed_contents_.erase(id);
    contents_without_digest_.erase(id);
  }
  Remember(std::move(rows));
  return {};
}

void MetadataStore::Remember(RowSummary rows) {
  for (const auto& [name, version, removed, is_removed] : rows.names) {
    std::list<std::string>& removed_names = removed_names_[FloorNameOf(name)];
    NameHistory& history = names_[name];
    if (history.in_removed_names) removed_names.erase(*history.in_removed_names);
    history = {version, removed};
    if (is_removed && name != kAutomaticFloor && name != kOtherFloor) {
      history.in_removed_names = removed_names.insert(removed_names.end(), name);
    }
  }
  unnamed_contents_.merge(rows.unnamed_contents);
  contents_without_digest_.merge(rows.contents_without_digest);
}

// Folds the oldest removed names into their version floor, a batch to a transaction.
Status MetadataStore::FoldOldRemovals(const std::string& floor_name) {
  constexpr size_t kMinBatch = 64;
  constexpr size_t kMaxBatch = 4096;
  const size_t kept = floor_name == kAutomaticFloor ? kAutomaticRemovalsKept : kOtherRemovalsKept;
  const KeyedMutex::Guard turn = connection_.Lock("");
  const MutexLock lock(mutex_);
  std::list<std::string>& removed = removed_names_[floor_name];
  while (removed.size() >= kept + kMinBatch) {
    const size_t count = std::min(removed.size() - kept, kMaxBatch);
    const auto batch = removed | std::views::take(count) | std::ranges::to<std::vector>();
    uint64_t floor = names_[floor_name].version;
    for (const std::string& name : batch) floor = std::max(floor, names_[name].version);
    {
      const MutexUnlock unlock(mutex_);
      RETURN_IF_ERROR(database_.Transaction([&]() -> Status {
        for (const std::string& name : batch) {
          RETURN_IF_ERROR(database_.Run("DELETE FROM datasets WHERE name = ?", {name}));
        }
        RETURN_IF_ERROR(RaiseHistory(database_, floor_name, floor, 0));
        RETURN_IF_ERROR(UpdateChecksum(database_, floor_name));
        return SetFormat(database_, kFormatWithFloors);
      }));
    }
    names_[floor_name].version = floor;
    for (const std::string& name : batch) {
      names_.erase(name);
      removed.pop_front();
    }
  }
  return {};
}

}  // namespace resident::server
