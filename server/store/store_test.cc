#include <filesystem>
#include <thread>

#include "server/device/host_device.h"
#include "server/store/blob_store.h"
#include "server/store/schema.h"
#include "tests/support/scratch.h"

namespace resident::server {
namespace {

namespace fs = std::filesystem;

class StoreTest : public testing::Test {
 protected:
  StoreTest() { Reopen(); }

  void Reopen() {
    store.reset();
    store = Must(MetadataStore::Open(scratch.path()));
  }

  // Runs a statement on the closed catalog, gives new rows their checksums, and returns the
  // statement's number.
  int64_t Query(const std::string& sql) {
    store.reset();
    const int64_t result = Must(Must(Database::Open(catalog)).Integer(sql));
    Must(Must(Database::Open(catalog))
             .Run(Cat("UPDATE datasets SET checksum = ", kDatasetChecksum, " WHERE checksum = 0")));
    Reopen();
    return result;
  }

  Status Put(const std::string& name, std::shared_ptr<Content> content, bool durable = false) {
    return store->Put({.version = std::make_shared<Version>(name, store->LastVersion(name) + 1,
                                                            std::move(content)),
                       .options = {.durable = durable}});
  }

  void PutAndRemove(const std::string& name, Stamp when) {
    Must(Put(name, NewContent(name)));
    Must(store->Remove(name, when));
  }

  static std::shared_ptr<Content> NewContent(const std::string& id, uint64_t size = 1) {
    Layout layout;
    layout.Append({.size = size});
    return std::make_shared<Content>(id, layout);
  }

  static std::string Automatic(size_t number) { return Cat("key-", 100'000'000'000 + number); }

  Scratch scratch;
  const std::string catalog = scratch.path() + "/catalog.sqlite";
  std::unique_ptr<MetadataStore> store;
};

TEST_F(StoreTest, OldRemovalsAreFoldedAndNoVersionIsReused) {
  PutAndRemove("plain", 1);
  for (int i = 0; i < 5; ++i) PutAndRemove(Automatic(0), 1);
  EXPECT_EQ(Query("PRAGMA user_version"), 1);
  constexpr size_t kLast = MetadataStore::kAutomaticRemovalsKept + 70;
  for (size_t i = 1; i <= kLast; ++i) Must(store->NoteRemoval(Automatic(i), Stamp(i + 1)));

  for (int start = 0; start < 2; ++start) {
    EXPECT_EQ(store->LastVersion(Automatic(0)), 5);
    EXPECT_EQ(store->LastRemoval(Automatic(0)), 0);
    EXPECT_EQ(store->LastRemoval(Automatic(71)), 72);
    EXPECT_EQ(store->LastVersion("new-0123456789abcdef"), 5);
    EXPECT_EQ(store->LastVersion("new-0123456789abc"), 0);
    EXPECT_EQ(store->LastVersion("plain"), 1);
    EXPECT_LT(Query("SELECT count(*) FROM datasets"), kLast - 50);
  }
  EXPECT_EQ(Query("PRAGMA user_version"), 2);
  Must(store->NoteRemoval(Automatic(0), 1000));
  EXPECT_EQ(store->LastVersion(Automatic(0)), 5);
}

TEST_F(StoreTest, ALargeCatalogOfTheFirstFormatIsFoldedAtItsFirstRemoval) {
  Query(
      "WITH RECURSIVE n(i) AS (VALUES (1) UNION SELECT i + 1 FROM n LIMIT 9000) "
      "INSERT INTO datasets SELECT 'n' || i, i, NULL, x'', 0, 0, 0, 0, 0, 0, 0, 0, 0, i, 0 FROM n");
  Must(Put("last", NewContent("last")));
  EXPECT_EQ(Query("PRAGMA user_version"), 1);
  EXPECT_EQ(store->LastVersion("new"), 0);

  Must(store->Remove("last", 9001));
  constexpr int64_t kFolded = 9001 - MetadataStore::kOtherRemovalsKept;
  EXPECT_EQ(Query("PRAGMA user_version"), 2);
  EXPECT_EQ(Query("SELECT count(*) FROM datasets"), MetadataStore::kOtherRemovalsKept + 1);
  EXPECT_EQ(store->LastVersion("n1"), kFolded);
  EXPECT_EQ(store->LastRemoval(Cat("n", kFolded + 1)), kFolded + 1);
  EXPECT_EQ(store->LastVersion("last"), 1);
  EXPECT_EQ(store->LastVersion(Automatic(0)), 0);
}

TEST_F(StoreTest, ANameThatReturnsIsNotFolded) {
  PutAndRemove(Automatic(0), 1);
  Must(Put(Automatic(0), NewContent("back")));
  for (size_t i = 1; i < 400; ++i) Must(store->NoteRemoval(Automatic(i), 2));
  Reopen();
  EXPECT_EQ(Must(store->ReadAll()).at(0).version->number, 2);
}

TEST_F(StoreTest, OnlyTheLatestDamagedReplicasAreKept) {
  Query(Cat("WITH RECURSIVE n(i) AS (VALUES (1) UNION SELECT i + 1 FROM n LIMIT ",
            MetadataStore::kDamagedReplicasKept, ") INSERT INTO damaged_replicas SELECT i FROM n"));
  Must(store->MarkDamaged("new"));
  for (int start = 0; start < 2; ++start) {
    EXPECT_FALSE(store->IsDamaged("1"));
    EXPECT_TRUE(store->IsDamaged("2") && store->IsDamaged("new"));
    Reopen();
  }
}

TEST_F(StoreTest, ADigestThatComesDuringAPutIsStored) {
  for (int i = 0; i < 20; ++i) {
    const auto content = NewContent(Cat(i));
    const std::jthread put([&] { Must(Put(Cat(i), content)); });
    content->ConfirmDigest({Hash{1}});
    Must(store->PutDigest(*content));
  }
  EXPECT_EQ(Query("SELECT count(digest) FROM contents"), 20);
}

TEST_F(StoreTest, ALostFileFailsEveryChangeButNoCallThatChangesNothing) {
  const auto content = NewContent("a");
  content->ConfirmDigest({Hash{1}});
  Must(Put("a", content));
  Must(store->NoteRemoval("b", 5));
  fs::copy(catalog + "-wal", catalog + "-copy");
  fs::rename(catalog + "-copy", catalog + "-wal");
  EXPECT_THAT(Outcome(store->Remove("a", 1)), FailsWith(kStateFailed, "deleted or replaced"));
  EXPECT_EQ(Outcome(store->PutDigest(*content)), "OK");
  EXPECT_EQ(Outcome(store->NoteRemoval("b", 5)), "OK");
}

TEST_F(StoreTest, ConcurrentWritersStayWithinTheQuotaAndLeaveOnlyNamedFiles) {
  const auto host = OpenHost(kBlockSize);
  const auto memory = Must(host->Allocate(100, HandleKind::kHost));
  BlobStore blobs(*store, {.name = "a", .state_quota = 250}, scratch.path(), true);
  const auto write = [&](const std::string& name) {
    for (int i = 0; i < 10; ++i) {
      const auto content = NewContent(Cat(name, i), 100);
      const auto file = blobs.Write(*content, *memory);
      if (file && i % 2 == 0) Must(Put(name, content, /*durable=*/true));
      blobs.RemoveUnnamed();
      EXPECT_LE(blobs.stored_bytes(), 250);
    }
  };
  {
    const std::jthread first(write, "a");
    const std::jthread second(write, "b");
  }
  blobs.RemoveUnnamed();
  const std::vector<Registration> named = Must(store->ReadAll());
  for (const Registration& each : named) Must(blobs.Open(*each.version->content));
  EXPECT_EQ(blobs.stored_bytes(), named.size() * 100);

  const BlobStore operators(*store, {}, scratch.path(), true);
  EXPECT_EQ(operators.stored_bytes(), named.size() * 100);
  EXPECT_EQ(operators.quota(), 0);
  EXPECT_EQ(BlobStore(*store, {.name = "b"}, scratch.path(), true).quota(),
            fs::space(scratch.path()).capacity / 2);
}

}  // namespace
}  // namespace resident::server
