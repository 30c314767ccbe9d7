#include "server/store/schema.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>

#include "common/fd.h"
#include "common/id.h"

namespace resident::server {
namespace {

// SQLite checks only its own structure, so the rows carry checksums of their values.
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
         content TEXT,  -- NULL for a removed name or a version floor.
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

// The file gets its name only when it is complete, so an empty catalog is always a damaged one.
Status CreateCatalogFile(const std::string& directory, const std::string& path) {
  ASSIGN_OR_RETURN(const auto files, ListBlobs(directory, kDurableFile));
  if (!files.empty()) {
    return Fail(kStateFailed, "the catalog ", Quote(path), " is missing, but ",
                Quote(directory + "/data"), " has ", Count(files.size(), "durable file"),
                " that cannot be read without it. Restore the catalog from a backup, or move those "
                "files away to start without their names.");
  }
  const std::string unfinished = path + ".new";
  std::remove(unfinished.c_str());
  {
    ASSIGN_OR_RETURN(Database database, Database::Open(unfinished));
    RETURN_IF_ERROR(database.Run("PRAGMA journal_mode = MEMORY"));
    RETURN_IF_ERROR(database.Transaction([&]() -> Status {
      for (const char* statement : kSchema) RETURN_IF_ERROR(database.Run(statement));
      RETURN_IF_ERROR(database.Run("INSERT INTO receipt_key VALUES (?1, checksum(?1))",
                                   {RandomToken() + RandomToken()}));
      return SetFormat(database, kFirstFormat);
    }));
  }
  if (std::rename(unfinished.c_str(), path.c_str()) == 0 && SyncDirectory(directory)) return {};
  return Fail(kStateFailed, "cannot create the catalog ", Quote(path), ": ", ErrnoText(),
              ". Check its disk, or use another --state-dir.");
}

Status CheckCatalogFile(Database& database) {
  ASSIGN_OR_RETURN(const int64_t format, database.Integer("PRAGMA user_version"));
  if (format > kFormatWithFloors) {
    return database.Unusable(Cat("it has format ", format, ", and this server reads up to format ",
                                 kFormatWithFloors,
                                 ". Use a newer server, or another --state-dir."));
  }
  if (format < kFirstFormat) return database.Damaged("it has no format");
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
  ASSIGN_OR_RETURN(const int64_t wrong, database.Integer(wrong_rows));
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
  // SQLite would take either case for a new database, and delete the write-ahead log.
  if (size == 0 || has_only_log) {
    return Database::Damaged(path, absent ? "only its log is there" : "it is empty");
  }
  if (absent) RETURN_IF_ERROR(CreateCatalogFile(directory, path));

  ASSIGN_OR_RETURN(Database database, Database::Open(path));
  RETURN_IF_ERROR(database.Run("PRAGMA locking_mode = EXCLUSIVE"));
  RETURN_IF_ERROR(database.Transaction([&] { return CheckCatalogFile(database); }));
  database.BeginUse();
  RETURN_IF_ERROR(database.Run("PRAGMA journal_mode = WAL"));
  RETURN_IF_ERROR(database.Run("PRAGMA synchronous = FULL"));
  // Overwriting a deleted layout would take more log than the reserve has room for.
  RETURN_IF_ERROR(database.Run("PRAGMA secure_delete = FAST"));
  return database;
}

Result<std::map<std::string, uint64_t>> ListBlobs(const std::string& directory,
                                                  const char* extension) {
  std::map<std::string, uint64_t> sizes;
  std::error_code error;
  for (std::filesystem::directory_iterator file(directory + "/data", error);
       !error && file != std::default_sentinel; file.increment(error)) {
    if (file->path().extension() != extension) continue;
    const uintmax_t size = file->file_size(error);
    sizes[file->path().stem()] = error ? 0 : size;
  }
  if (!error || error == std::errc::no_such_file_or_directory) return sizes;
  return Fail(kStateFailed, "cannot list ", Quote(directory + "/data"), ": ", error.message(),
              ". Check that directory and its disk, or use another --state-dir.");
}

bool SyncDirectory(const std::string& directory) {
  const Fd file(open(directory.c_str(), O_RDONLY | O_CLOEXEC));
  return file && fsync(file.get()) == 0;
}

}  // namespace resident::server
