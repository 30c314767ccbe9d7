#include "server/catalog/sqlite.h"

#include <sqlite3.h>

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
  return database;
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

Status Database::Transaction(const std::function<Status()>& body) {
  RETURN_IF_ERROR(Run("BEGIN EXCLUSIVE"));
  Status status = body().and_then([this] { return Run("COMMIT"); });
  if (!status) std::ignore = Run("ROLLBACK");  // Some failures have rolled back already.
  return status;
}

Failure Database::Unusable(std::string_view cause) const {
  return Fail(kStateFailed, "cannot use the catalog ", Quote(path_), ": ", cause);
}

Failure Database::LastFailure() const {
  if (sqlite3_errcode(connection_.get()) == SQLITE_BUSY) {
    return Unusable("another server has it. Give each server its own --state-dir.");
  }
  return Unusable(Cat(sqlite3_errmsg(connection_.get()),
                      ". Check that file and its disk, or use another --state-dir."));
}

}  // namespace resident::server
