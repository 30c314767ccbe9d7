#include "server/store/sqlite.h"

#include <sqlite3.h>

#include <charconv>
#include <span>

#include "common/digest.h"

namespace resident::server {
namespace {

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

void Database::Trust() {
  sqlite3_db_config(connection_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
}

Status Database::Run(const char* sql, std::initializer_list<Value> values,
                     const std::function<Status(const Row&)>& on_row) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(connection_.get(), sql, -1, &statement, nullptr) != SQLITE_OK) {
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

Result<int64_t> Database::Integer(const char* sql, std::initializer_list<Value> values) {
  return Text(sql, values).transform([](const std::string& text) {
    int64_t number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    return number;
  });
}

Result<std::string> Database::Text(const char* sql, std::initializer_list<Value> values) {
  std::string text;
  RETURN_IF_ERROR(Run(sql, values, [&](const Row& row) {
    text = row.Bytes(0);
    return Status();
  }));
  return text;
}

Status Database::Transaction(const std::function<Status()>& body) {
  RETURN_IF_ERROR(Run("BEGIN EXCLUSIVE"));
  const int64_t changes = sqlite3_total_changes64(connection_.get());
  Status status = body().and_then([&] {
    Status committed = Run("COMMIT");
    // The next commit that writes takes the place in the log of one that failed.
    if (committed && sqlite3_total_changes64(connection_.get()) != changes) in_doubt_ = false;
    if (!committed && sqlite3_errcode(connection_.get()) != SQLITE_FULL) in_doubt_ = true;
    return committed;
  });
  if (!status) std::ignore = Run("ROLLBACK");  // Some failures have rolled back already.
  return status;
}

Failure Database::Unusable(const std::string& path, std::string_view cause) {
  return Fail(kStateFailed, "cannot use the catalog ", Quote(path), ": ", cause);
}

Failure Database::Unreadable(const std::string& path, std::string_view cause) {
  return Unusable(path, Cat(cause, ". Check that file and its disk, or use another --state-dir."));
}

Failure Database::Damaged(const std::string& path, std::string_view how) {
  return Fail(kStateFailed, "the catalog ", Quote(path), " is damaged: ", Printable(how),
              ". Restore its directory from a backup, or move that away to start with no names.");
}

Failure Database::LastFailure() const {
  const int code = sqlite3_errcode(connection_.get());
  if (code == SQLITE_BUSY) {
    return Unusable("another server has it. Give each server its own --state-dir.");
  }
  if (code == SQLITE_FULL) return Unusable("its disk is full. Make room there, and try again.");
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) {
    return Damaged(sqlite3_errmsg(connection_.get()));
  }
  return Unreadable(path_, sqlite3_errmsg(connection_.get()));
}

}  // namespace resident::server
