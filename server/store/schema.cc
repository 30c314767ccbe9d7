#include "server/store/schema.h"

#include <array>
#include <cstdio>
#include <filesystem>

#include "common/id.h"
#include "server/store/sync_directory.h"

namespace resident::server {
namespace {

// Kept as SQLite's user_version.
constexpr int64_t kFormat = 1;

// SQLite checks its own structure, and the checksums are for the values.
constexpr std::array kSchema = {
    R"(CREATE TABLE contents (
         id TEXT PRIMARY KEY,  -- A row that no dataset refers to marks a file to be removed.
         digest_algorithm TEXT,
         digest BLOB,  -- NULL until the bytes have been read.
         digest_checksum BLOB,
         checksum BLOB NOT NULL,
         layout BLOB NOT NULL))",
    R"(CREATE TABLE datasets (
         name TEXT PRIMARY KEY,
         version INTEGER NOT NULL,
         content TEXT,  -- NULL once unregistered. The row stays, so that no version is reused.
         sighting BLOB NOT NULL,
         handle_kind INTEGER NOT NULL,
         pinned INTEGER NOT NULL,
         automatic INTEGER NOT NULL,
         declared INTEGER NOT NULL,
         durable INTEGER NOT NULL,
         copied INTEGER NOT NULL,
         priority INTEGER NOT NULL,
         cache_bytes INTEGER NOT NULL,
         made INTEGER NOT NULL,
         removed INTEGER NOT NULL,
         checksum BLOB))",
    "CREATE INDEX datasets_by_content ON datasets (content)",
    "CREATE TABLE damaged_replicas (id TEXT PRIMARY KEY)",
    "CREATE TABLE receipt_key (key TEXT NOT NULL, checksum BLOB NOT NULL)",
};

// It gets its name only when it is complete, so an empty file is never a new one.
Status CreateCatalogFile(const std::string& directory, const std::string& path) {
  const std::string unfinished = path + ".new";
  std::remove(unfinished.c_str());
  {
    ASSIGN_OR_RETURN(Database database, Database::Open(unfinished));
    RETURN_IF_ERROR(database.Run("PRAGMA journal_mode = MEMORY"));
    RETURN_IF_ERROR(database.Transaction([&]() -> Status {
      for (const char* statement : kSchema) RETURN_IF_ERROR(database.Run(statement));
      RETURN_IF_ERROR(database.Run("INSERT INTO receipt_key VALUES (?1, checksum(?1))",
                                   {RandomToken() + RandomToken()}));
      return database.Run(Cat("PRAGMA user_version = ", kFormat).c_str());
    }));
  }
  if (std::rename(unfinished.c_str(), path.c_str()) == 0 && Sync(directory)) return {};
  return Fail(kStateFailed, "cannot create the catalog ", Quote(path), ": ", ErrnoText(),
              ". Check its disk, or use another --state-dir.");
}

Status CheckCatalogFile(Database& database) {
  ASSIGN_OR_RETURN(const int64_t format, database.Integer("PRAGMA user_version"));
  if (format > kFormat) {
    return database.Unusable(Cat("it has format ", format, ", and this server reads format ",
                                 kFormat, ". Use a newer server, or another --state-dir."));
  }
  if (format < 1) return database.Damaged("it has no format");
  ASSIGN_OR_RETURN(const std::string verdict, database.Text("PRAGMA integrity_check(1)"));
  if (verdict != "ok") return database.Damaged(verdict);

  const std::string wrong_rows =
      Cat("SELECT 1 FROM datasets WHERE checksum IS NOT ", kDatasetChecksum,
          " OR content NOT IN (SELECT id FROM contents) AND content IS NOT NULL"
          " UNION SELECT 1 FROM contents WHERE checksum IS NOT checksum(id, layout)"
          " OR digest_checksum IS NOT checksum(digest_algorithm, digest)"
          " UNION SELECT 1 FROM damaged_replicas WHERE id IS NULL"
          " UNION SELECT 1 WHERE NOT EXISTS"
          " (SELECT 1 FROM receipt_key WHERE checksum = checksum(key))");
  ASSIGN_OR_RETURN(const int64_t wrong, database.Integer(wrong_rows.c_str()));
  return wrong ? database.Damaged("a record differs from its checksum") : Status();
}

}  // namespace

Result<Database> OpenCatalogFile(const std::string& directory) {
  const std::string path = directory + "/catalog.sqlite";
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  const bool absent = error == std::errc::no_such_file_or_directory;
  const bool has_only_log = absent && std::filesystem::exists(path + "-wal", error);
  if (error) return Database::Unreadable(path, error.message());
  // SQLite would start afresh, and delete the log.
  if (size == 0 || has_only_log) {
    return Database::Damaged(path, absent ? "only its log is there" : "it is empty");
  }
  if (absent) RETURN_IF_ERROR(CreateCatalogFile(directory, path));

  ASSIGN_OR_RETURN(Database database, Database::Open(path));
  RETURN_IF_ERROR(database.Run("PRAGMA locking_mode = EXCLUSIVE"));
  RETURN_IF_ERROR(database.Transaction([&] { return CheckCatalogFile(database); }));
  database.Trust();
  RETURN_IF_ERROR(database.Run("PRAGMA journal_mode = WAL"));
  RETURN_IF_ERROR(database.Run("PRAGMA synchronous = FULL"));
  return database;
}

}  // namespace resident::server
