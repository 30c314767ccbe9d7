#include "server/catalog/store.h"

#include <array>
#include <map>
#include <nlohmann/json.hpp>

namespace resident::server {

// These member names are part of the stored format.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FileIdentity, place, state)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RawArray, dtype, shape, offset)

namespace {

using Json = nlohmann::json;
using Row = Database::Row;

// Kept as SQLite's user_version.
constexpr int64_t kFormat = 1;

constexpr std::array kSchema = {
    R"(CREATE TABLE contents (
         id TEXT PRIMARY KEY,
         digest_algorithm TEXT,
         digest BLOB,  -- NULL until the bytes have been read.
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
         priority INTEGER NOT NULL))",
    "CREATE INDEX datasets_by_content ON datasets (content)",
};

Result<int64_t> ReadInteger(Database& database, const char* sql,
                            std::initializer_list<Database::Value> values = {}) {
  int64_t value = 0;
  RETURN_IF_ERROR(database.Run(sql, values, [&](const Row& row) {
    value = row.Integer(0);
    return Status();
  }));
  return value;
}

Status Prepare(Database& database) {
  ASSIGN_OR_RETURN(const int64_t format, ReadInteger(database, "PRAGMA user_version"));
  if (format == kFormat) return {};
  if (format != 0) {
    return database.Unusable(Cat("it has format ", format, ", and this server reads format ",
                                 kFormat, ". Use a newer server, or another --state-dir."));
  }
  for (const char* statement : kSchema) RETURN_IF_ERROR(database.Run(statement));
  return database.Run(Cat("PRAGMA user_version = ", kFormat).c_str());
}

// A layout is MessagePack, with a column for each field of its tensors. That takes a fraction of
// the time that a record for each would.
std::string EncodeLayout(const Layout& layout) {
  Json columns;
  const auto add = [&](const char* name, auto field) {
    Json& column = columns[name] = Json::array();
    for (const Tensor& tensor : layout.tensors) column.emplace_back(tensor.*field);
  };
  add("name", &Tensor::name);
  add("dtype", &Tensor::dtype);
  add("shape", &Tensor::shape);
  add("strides", &Tensor::strides);
  add("size", &Tensor::size);
  columns["metadata"] = layout.metadata;
  std::string bytes;
  Json::to_msgpack(columns, bytes);
  return bytes;
}

Layout DecodeLayout(const std::string& bytes) {
  const Json columns = Json::from_msgpack(bytes);
  Layout layout{.metadata = columns.at("metadata")};
  for (size_t i = 0; i < columns.at("name").size(); ++i) {
    const auto field = [&](const char* name) -> const Json& { return columns.at(name).at(i); };
    layout.Append(
        {field("name"), field("dtype"), field("shape"), field("strides"), 0, field("size")});
  }
  return layout;
}

// MessagePack too, since a path need not be UTF-8. Credentials, queries and proxies are left out.
std::string EncodeSighting(const Sighting& sighting) {
  const auto& [location, format, raw] = sighting.source;
  const Json fields = {{"location", location.shown},
                       {"commit", location.commit},
                       {"endpoint", WithoutSecrets(location.access.endpoint)},
                       {"region", location.access.region},
                       {"cache", location.access.cache},
                       {"offline", location.access.offline},
                       {"ca_file", location.access.ca_file},
                       {"format", format},
                       {"raw", raw},
                       {"files", sighting.files},
                       {"settled", sighting.settled}};
  std::string bytes;
  Json::to_msgpack(fields, bytes);
  return bytes;
}

Sighting DecodeSighting(const std::string& bytes) {
  const Json fields = Json::from_msgpack(bytes);
  Location location(fields.at("location").get<std::string>(), {.endpoint = fields.at("endpoint"),
                                                               .region = fields.at("region"),
                                                               .cache = fields.at("cache"),
                                                               .offline = fields.at("offline"),
                                                               .ca_file = fields.at("ca_file")});
  location.commit = fields.at("commit");
  return {{std::move(location), kFormats.at(fields.at("format")), fields.at("raw")},
          fields.at("files"),
          fields.at("settled")};
}

template <typename T>
Result<T> Decode(const Database& database, T (*decode)(const std::string&),
                 const std::string& bytes) {
  try {
    return decode(bytes);
  } catch (const std::exception&) {
    return database.Unusable("a record is damaged. Move the file away to start with no names.");
  }
}

Result<std::shared_ptr<Content>> DecodeContent(const Database& database, const Row& row) {
  ASSIGN_OR_RETURN(Layout layout, Decode(database, DecodeLayout, row.Bytes(1)));
  auto content = std::make_shared<Content>(row.Bytes(0), std::move(layout));
  if (row.Bytes(2) == kDigestAlgorithm) content->Confirm(DigestFrom(row.Bytes(3)));
  return content;
}

}  // namespace

Result<std::unique_ptr<Store>> Store::Open(const std::string& directory) {
  ASSIGN_OR_RETURN(Database database, Database::Open(directory + "/catalog.sqlite"));
  RETURN_IF_ERROR(database.Run("PRAGMA locking_mode = EXCLUSIVE"));
  RETURN_IF_ERROR(database.Transaction([&] { return Prepare(database); }));
  RETURN_IF_ERROR(database.Run("PRAGMA journal_mode = WAL"));
  RETURN_IF_ERROR(database.Run("PRAGMA synchronous = FULL"));
  return std::make_unique<Store>(std::move(database));
}

Result<std::vector<Registration>> Store::ReadAll() {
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
                     .priority = static_cast<int32_t>(row.Integer(9))}});
    return {};
  };
  RETURN_IF_ERROR(
      database_.Run("SELECT name, version, content, sighting, handle_kind, "
                    "pinned, automatic, declared, durable, priority "
                    "FROM datasets JOIN contents ON content = id",
                    {}, read));
  return all;
}

Result<uint64_t> Store::LastVersion(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return ReadInteger(database_, "SELECT version FROM datasets WHERE name = ?", {name});
}

Status Store::Put(const Registration& registration) {
  const auto& [version, sighting, options] = registration;
  const Content& content = *version->content;
  const std::string layout = EncodeLayout(content.layout());
  const std::string seen = EncodeSighting(sighting);

  return Change(version->name, [&]() -> Status {
    RETURN_IF_ERROR(database_.Run("INSERT OR IGNORE INTO contents (id, layout) VALUES (?, ?)",
                                  {content.id(), Database::Blob{layout}}));
    RETURN_IF_ERROR(WriteDigest(content));
    return database_.Run(
        "INSERT OR REPLACE INTO datasets VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        {version->name, static_cast<int64_t>(version->number), content.id(), Database::Blob{seen},
         std::to_underlying(options.handle_kind), int64_t{options.pinned},
         int64_t{options.automatic}, int64_t{options.declared}, int64_t{options.durable},
         int64_t{options.priority}});
  });
}

Status Store::Remove(const std::string& name) {
  return Change(name, [&] {
    return database_.Run("UPDATE datasets SET content = NULL WHERE name = ?", {name});
  });
}

Status Store::PutDigest(const Content& content) {
  const std::scoped_lock lock(mutex_);
  return WriteDigest(content);
}

Status Store::WriteDigest(const Content& content) {
  const Digest* digest = content.digest();
  if (!digest) return {};
  const Database::Blob blob{BytesOf(*digest)};
  return database_.Run(
      "UPDATE contents SET digest_algorithm = ?, digest = ? WHERE id = ? AND digest IS NULL",
      {kDigestAlgorithm, blob, content.id()});
}

// Changes a name's row, and drops the content that it had if no name has that now.
Status Store::Change(const std::string& name, const std::function<Status()>& change) {
  const std::scoped_lock lock(mutex_);
  return database_.Transaction([&]() -> Status {
    std::string before;
    RETURN_IF_ERROR(
        database_.Run("SELECT content FROM datasets WHERE name = ?", {name}, [&](const Row& row) {
          before = row.Bytes(0);
          return Status();
        }));
    RETURN_IF_ERROR(change());
    return database_.Run(
        "DELETE FROM contents WHERE id = ? AND "
        "NOT EXISTS (SELECT 1 FROM datasets WHERE content = id)",
        {before});
  });
}

}  // namespace resident::server
