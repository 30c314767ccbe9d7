#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>

#include "common/error.h"
#include "common/owned.h"

struct sqlite3;
struct sqlite3_stmt;

namespace resident::server {

// A SQLite connection. Failures are STATE_FAILED, and name the file. Not thread-safe.
class Database {
 public:
  struct Blob {
    std::string_view bytes;
  };
  using Value = std::variant<int64_t, std::string_view, Blob>;
  using Values = std::initializer_list<Value>;

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

    int64_t Integer(int column) const;
    std::string Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  // Creates the file if it does not exist. Statements can call checksum(VALUE, ...).
  static Result<Database> Open(const std::string& path);

  // Call this once the file is known to be sound. Until then, closing the connection leaves the
  // files as they are. From then on, a reserve file beside them holds some disk space.
  void BeginUse();

  // Runs one statement with `values` for its parameters, and passes each row to `on_row`.
  Status Run(const std::string& sql, Values values = {},
             const std::function<Status(const Row&)>& on_row = {});

  // These return the first column of a statement's last row, or zero or empty if it has no rows.
  Result<int64_t> Integer(const std::string& sql, Values values = {});
  Result<std::string> Text(const std::string& sql, Values values = {});

  // Makes all of `body`'s changes, or none. Always fails once the database's file or its log has
  // been deleted or replaced, since the next start would not find the changes.
  Status Transaction(const std::function<Status()>& body);

  // A small Transaction that works on a full disk too. It may run `body` twice.
  Status TransactionWithReserve(const std::function<Status()>& body);

  // Whether the next start may find other data than this connection sees, as after a failed sync.
  bool is_in_doubt() const { return in_doubt_ || files_lost_; }

  Failure Unusable(std::string_view cause) const { return Unusable(path_, cause); }
  static Failure Unusable(const std::string& path, std::string_view cause);
  static Failure Unreadable(const std::string& path, std::string_view cause);
  Failure Damaged(std::string_view how) const { return Damaged(path_, how); }
  static Failure Damaged(const std::string& path, std::string_view how);

 private:
  Database() = default;
  Status Commit();
  Status CheckFilesInPlace();
  Failure LastFailure() const;

  std::string path_;
  Owned<std::string> reserve_;  // Its path. It is refilled after connection_ has deleted the log.
  Owned<sqlite3*> connection_;
  std::array<uint64_t, 2> inodes_{};  // Of the database's file and its log. Zero until first seen.
  bool reserve_is_short_ = false;
  bool files_lost_ = false;
  bool in_doubt_ = false;
};

}  // namespace resident::server
