#include "server/store/metadata_store.h"

#include <map>

#include "server/model/records.h"
#include "server/store/schema.h"

namespace resident::server {
namespace {

using Row = Database::Row;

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
  if (row.Bytes(2) == kDigestAlgorithm) content->Confirm(DigestFrom(row.Bytes(3)));
  return content;
}

}  // namespace

Result<std::unique_ptr<MetadataStore>> MetadataStore::Open(const std::string& directory) {
  ASSIGN_OR_RETURN(Database database, OpenCatalogFile(directory));
  return std::make_unique<MetadataStore>(std::move(database));
}

Result<std::vector<Registration>> MetadataStore::ReadAll() {
  const std::scoped_lock lock(mutex_);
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
    return {};
  };
  RETURN_IF_ERROR(
      database_.Run("SELECT name, version, content, sighting, handle_kind, "
                    "pinned, automatic, declared, durable, copied, priority, cache_bytes, made "
                    "FROM datasets JOIN contents ON content = id",
                    {}, read));
  return all;
}

Result<uint64_t> MetadataStore::LastVersion(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return database_.Integer("SELECT version FROM datasets WHERE name = ?", {name});
}

Result<Stamp> MetadataStore::LastRemoval(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return database_.Integer("SELECT removed FROM datasets WHERE name = ?", {name});
}

Status MetadataStore::Put(const Registration& registration) {
  const auto& [version, sighting, options, made] = registration;
  const Content& content = *version->content;
  const std::string layout = EncodeLayout(content.layout());
  const std::string seen = EncodeSighting(sighting);

  return Change(version->name, [&]() -> Status {
    RETURN_IF_ERROR(WriteContent(content.id(), layout));
    RETURN_IF_ERROR(WriteDigest(content));
    return database_.Run(
        "INSERT OR REPLACE INTO datasets VALUES (?1, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
        "coalesce((SELECT removed FROM datasets WHERE name = ?1), 0), NULL)",
        {version->name, static_cast<int64_t>(version->number), content.id(), Database::Blob{seen},
         std::to_underlying(options.handle_kind), int64_t{options.pinned},
         int64_t{options.automatic}, int64_t{options.declared}, int64_t{options.durable},
         int64_t{options.copied}, int64_t{options.priority},
         static_cast<int64_t>(options.cache_bytes), made});
  });
}

Status MetadataStore::Remove(const std::string& name, Stamp when) {
  return Change(name, [&] {
    return database_.Run(
        "UPDATE datasets SET content = NULL, removed = max(removed, ?) WHERE name = ?",
        {when, name});
  });
}

Status MetadataStore::NoteRemoval(const std::string& name, Stamp when) {
  return Change(name, [&] {
    return database_.Run(
        "INSERT INTO datasets VALUES (?1, 0, NULL, x'', 0, 0, 0, 0, 0, 0, 0, 0, 0, ?2, NULL) "
        "ON CONFLICT (name) DO UPDATE SET removed = max(removed, ?2)",
        {name, when});
  });
}

Status MetadataStore::PutDigest(const Content& content) {
  const std::scoped_lock lock(mutex_);
  return WriteDigest(content);
}

Status MetadataStore::Announce(const Content& content) {
  const std::string layout = EncodeLayout(content.layout());
  const std::scoped_lock lock(mutex_);
  return database_.Transaction([&] { return WriteContent(content.id(), layout); });
}

Result<std::vector<std::string>> MetadataStore::Unnamed() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> ids;
  if (database_.is_in_doubt()) return database_.Unusable("its last change is in doubt.");
  RETURN_IF_ERROR(database_.Run(
      "SELECT id FROM contents WHERE NOT EXISTS (SELECT 1 FROM datasets WHERE content = id)", {},
      [&](const Row& row) {
        ids.push_back(row.Bytes(0));
        return Status();
      }));
  return ids;
}

Status MetadataStore::Forget(const std::string& content_id) {
  const std::scoped_lock lock(mutex_);
  return database_.Transaction([&] { return DeleteIfUnnamed(content_id); });
}

Status MetadataStore::Condemn(const std::string& replica) {
  const std::scoped_lock lock(mutex_);
  return database_.Run("INSERT OR IGNORE INTO damaged_replicas VALUES (?)", {replica});
}

Result<bool> MetadataStore::IsCondemned(const std::string& replica) {
  const std::scoped_lock lock(mutex_);
  return database_.Integer("SELECT 1 FROM damaged_replicas WHERE id = ?", {replica});
}

Result<std::string> MetadataStore::ReceiptKey() {
  const std::scoped_lock lock(mutex_);
  return database_.Text("SELECT key FROM receipt_key");
}

Status MetadataStore::WriteContent(const std::string& id, const std::string& layout) {
  return database_.Run(
      "INSERT OR IGNORE INTO contents (id, layout, checksum, digest_checksum) "
      "VALUES (?1, ?2, checksum(?1, ?2), checksum(NULL, NULL))",
      {id, Database::Blob{layout}});
}

Status MetadataStore::WriteDigest(const Content& content) {
  const Digest* digest = content.digest();
  if (!digest) return {};
  return database_.Run(
      "UPDATE contents SET digest_algorithm = ?1, digest = ?2, digest_checksum = checksum(?1, ?2) "
      "WHERE id = ?3 AND digest IS NULL",
      {kDigestAlgorithm, Database::Blob{BytesOf(*digest)}, content.id()});
}

Status MetadataStore::DeleteIfUnnamed(const std::string& content_id) {
  return database_.Run(
      "DELETE FROM contents WHERE id = ? AND "
      "NOT EXISTS (SELECT 1 FROM datasets WHERE content = id)",
      {content_id});
}

// Changes a name's row, and drops the content that it had if no name has that now. A durable one
// stays until its file has gone.
Status MetadataStore::Change(const std::string& name, const std::function<Status()>& change) {
  const std::string sum =
      Cat("UPDATE datasets SET checksum = ", kDatasetChecksum, " WHERE name = ?");
  const std::scoped_lock lock(mutex_);
  return database_.Transaction([&]() -> Status {
    ASSIGN_OR_RETURN(
        const std::string before,
        database_.Text("SELECT content FROM datasets WHERE name = ? AND NOT durable", {name}));
    RETURN_IF_ERROR(change());
    RETURN_IF_ERROR(database_.Run(sum.c_str(), {name}));
    return DeleteIfUnnamed(before);
  });
}

}  // namespace resident::server
