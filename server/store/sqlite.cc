#include "server/store/sqlite.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <span>

#include "common/digest.h"
#include "common/fd.h"

namespace resident::server {
namespace {

constexpr int kSqlitePageSize = 4096;  // SQLite's default.
constexpr const char* kDiskIsFull = "its disk is full. Make room there, and try again.";

// Grows the reserve file as far as the disk allows, and returns whether it has its full size. That
// is several times the log that one removal writes.
bool FillReserve(const std::string& path) {
  constexpr off_t kReserveSize = 128 << 10;
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  // It writes a page at a time, because ext4 refuses the whole of a larger write that does not fit.
  const std::array<char, kSqlitePageSize> zeros{};
  while (lseek(file.get(), 0, SEEK_END) < kReserveSize) {
    if (write(file.get(), zeros.data(), zeros.size()) <= 0) return false;
  }
  return true;
}

struct Binder {
  int operator()(int64_t value) const { return sqlite3_bind_int64(statement, index, value); }
  int operator()(std::string_view text) const {
    return sqlite3_bind_text64(statement, index, text.data(), text.size(), nullptr, SQLITE_UTF8);
  }
  int operator()(Database::Blob blob) const {
    // A null pointer would bind NULL instead of an empty blob.
    const char* bytes = blob.bytes.empty() ? "" : blob.bytes.data();
    return sqlite3_bind_blob64(statement, index, bytes, blob.bytes.size(), nullptr);
  }

  sqlite3_stmt* statement;
  int index;
};

void Checksum(sqlite3_context* context, int count, sqlite3_value** values) {
  Hasher hasher;
  for (sqlite3_value* value : std::span(values, count)) {
    const auto* bytes = static_cast<const std::byte*>(sqlite3_value_blob(value));
    const size_t size = sqlite3_value_bytes(value);
    hasher.Add(std::as_bytes(std::span(&size, 1)));
    hasher.Add({bytes, size});
  }
  const Hash hash = hasher.Finish();
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how SQLite defines it.
  sqlite3_result_blob(context, hash.data(), hash.size(), SQLITE_TRANSIENT);
}

}  // namespace

int64_t Database::Row::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string Database::Row::Bytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {bytes, bytes + sqlite3_column_bytes(statement_, column)};
}

Result<Database> Database::Open(const std::string& path) {
  Database database;
  database.path_ = path;
  sqlite3* connection = nullptr;
  const int result = sqlite3_open(path.c_str(), &connection);
  database.connection_ = {connection, sqlite3_close};
  if (result != SQLITE_OK) return database.LastFailure();
  sqlite3_db_config(connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  sqlite3_create_function(connection, "checksum", -1, SQLITE_UTF8 | SQLITE_DETERMINISTIC, nullptr,
                          Checksum, nullptr, nullptr);
  return database;
}

void Database::BeginUse() {
  sqlite3_db_config(connection_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
  int chunk_size = kSqlitePageSize;  // Without a chunk size, SQLite ignores Commit's size hint.
  sqlite3_file_control(connection_.get(), "main", SQLITE_FCNTL_CHUNK_SIZE, &chunk_size);
  reserve_ = {path_ + "-reserve", FillReserve};
  reserve_is_short_ = !FillReserve(reserve_.get());
}

Status Database::Run(const std::string& sql, Values values,
                     const std::function<Status(const Row&)>& on_row) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr) != SQLITE_OK) {
    return LastFailure();
  }
  const Owned<sqlite3_stmt*> prepared(statement, sqlite3_finalize);
  int index = 0;
  for (const Value& value : values) {
    if (std::visit(Binder{statement, ++index}, value) != SQLITE_OK) return LastFailure();
  }
  for (int step = sqlite3_step(statement); step != SQLITE_DONE; step = sqlite3_step(statement)) {
    if (step != SQLITE_ROW) return LastFailure();
    if (on_row) RETURN_IF_ERROR(on_row(Row(statement)));
  }
  return {};
}

Result<int64_t> Database::Integer(const std::string& sql, Values values) {
  return Text(sql, values).transform([](const std::string& text) {
    int64_t number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    return number;
  });
}

Result<std::string> Database::Text(const std::string& sql, Values values) {
  std::string text;
  RETURN_IF_ERROR(Run(sql, values, [&](const Row& row) {
    text = row.Bytes(0);
    return Status();
  }));
  return text;
}

Status Database::Transaction(const std::function<Status()>& body) {
  RETURN_IF_ERROR(CheckFilesInPlace());
  RETURN_IF_ERROR(Run("BEGIN EXCLUSIVE"));
  const int64_t changes = sqlite3_total_changes64(connection_.get());
  const Status status = body().and_then([&] {
    return sqlite3_total_changes64(connection_.get()) == changes ? Run("COMMIT") : Commit();
  });
  if (!status) std::ignore = Run("ROLLBACK");  // Some failures have rolled back already.
  if (reserve_is_short_) reserve_is_short_ = !FillReserve(reserve_.get());
  return status.and_then([&] { return CheckFilesInPlace(); });
}

// A full disk or quota shows as several different errors, so any failure gets the second attempt.
Status Database::TransactionWithReserve(const std::function<Status()>& body) {
  if (Status status = Transaction(body); status || files_lost_) return status;
  unlink(reserve_.get().c_str());
  reserve_is_short_ = true;
  std::ignore =
      Run("PRAGMA wal_checkpoint");  // The log then starts over, in the space that it has.
  return Transaction(body);
}

// Commits a transaction that has changed rows. The database's file grows first, so that a
// checkpoint never needs more disk space.
Status Database::Commit() {
  ASSIGN_OR_RETURN(const int64_t pages, Integer("PRAGMA page_count"));
  sqlite3_int64 size = pages * kSqlitePageSize;
  const int grown = sqlite3_file_control(connection_.get(), "main", SQLITE_FCNTL_SIZE_HINT, &size);
  if (grown == SQLITE_IOERR_WRITE) return Unusable(kDiskIsFull);
  Status committed = Run("COMMIT");
  // A commit that succeeds takes the place in the log of one that failed.
  in_doubt_ = !committed && (in_doubt_ || sqlite3_errcode(connection_.get()) != SQLITE_FULL);
  return committed;
}

Status Database::CheckFilesInPlace() {
  for (size_t i = 0; i < inodes_.size(); ++i) {
    struct stat file{};
    if (stat((i == 0 ? path_ : path_ + "-wal").c_str(), &file) != 0 && errno != ENOENT) continue;
    if (inodes_[i] == 0) inodes_[i] = file.st_ino;
    files_lost_ |= inodes_[i] != file.st_ino;
  }
  if (!files_lost_) return {};
  return Unusable(
      "it was deleted or replaced while the server ran, so no change can be stored. The operator "
      "must run `resident stop`, restore the catalog or remove what is left of it, and start the "
      "server again. A self-started server starts again with the next client.");
}

Failure Database::Unusable(const std::string& path, std::string_view cause) {
  return Fail(kStateFailed, "cannot use the catalog ", Quote(path), ": ", cause);
}

Failure Database::Unreadable(const std::string& path, std::string_view cause) {
  return Unusable(path, Cat(cause, ". Check that file and its disk, or use another --state-dir."));
}

Failure Database::Damaged(const std::string& path, std::string_view how) {
  return Fail(
      kStateFailed, "the catalog ", Quote(path), " is damaged: ", Printable(how),
      ". Restore it from a backup. To start without its names, move away the files catalog.sqlite* "
      "and the directory data that lie beside it.");
}

Failure Database::LastFailure() const {
  const int code = sqlite3_errcode(connection_.get());
  if (code == SQLITE_BUSY) {
    return Unusable(
        "another server has it. Give each server its own --state-dir, or stop that one. If its "
        "socket was removed, send it SIGTERM.");
  }
  if (code == SQLITE_FULL) return Unusable(kDiskIsFull);
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) {
    return Damaged(sqlite3_errmsg(connection_.get()));
  }
  return Unreadable(path_, sqlite3_errmsg(connection_.get()));
}

}  // namespace resident::server
