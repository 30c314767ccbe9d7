#pragma once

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

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

    int64_t Integer(int column) const;
    std::string Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  // Creates the file if need be. Statements can call checksum(VALUE, ...).
  static Result<Database> Open(const std::string& path);

  // Until this is called, closing leaves the files as they are, which suits damaged ones.
  void Trust();

  // Runs one statement with `values` for its parameters, and passes each row to `on_row`.
  Status Run(const char* sql, std::initializer_list<Value> values = {},
             const std::function<Status(const Row&)>& on_row = {});

  // The first column of a statement's last row, or zero or empty without one.
  Result<int64_t> Integer(const char* sql, std::initializer_list<Value> values = {});
  Result<std::string> Text(const char* sql, std::initializer_list<Value> values = {});

  // All of `body`'s changes are made, or none.
  Status Transaction(const std::function<Status()>& body);

  // The last commit failed in such a way that the next start may find it made after all.
  bool is_in_doubt() const { return in_doubt_; }

  Failure Unusable(std::string_view cause) const { return Unusable(path_, cause); }
  static Failure Unusable(const std::string& path, std::string_view cause);
  static Failure Unreadable(const std::string& path, std::string_view cause);
  Failure Damaged(std::string_view how) const { return Damaged(path_, how); }
  static Failure Damaged(const std::string& path, std::string_view how);

 private:
  Database() = default;
  Failure LastFailure() const;

  std::string path_;
  Owned<sqlite3*> connection_;
  bool in_doubt_ = false;
};

}  // namespace resident::server
