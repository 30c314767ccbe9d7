// The loader role.
#include <cstring>
#include <filesystem>

#include "common/host_mapping.h"
#include "server/catalog/catalog_fixture.h"

namespace resident::server {
namespace {

using std::chrono::seconds;

class DraftingTest : public CatalogTest {
 protected:
  Grant Offer(const std::string& key = "k") { return Must(Acquire("t", {.key = key})); }

  Result<Grant> Allocate(const Grant& loader, int64_t size) {
    return catalog->drafts().Allocate(loader.id, {{"data", "U8", {size}}});
  }

  Owned<std::byte*> MapToWrite(const Grant& allocated) {
    const Replicas::Leased leased = Must(replicas().Find(allocated.id));
    const Segment& segment = leased.memory->segments()[0];
    return Must(MapHostSegments({{{segment.descriptor.get(), segment.size}}}, /*writable=*/true));
  }

  Grant Load(const Grant& loader, const std::string& bytes) {
    std::memcpy(MapToWrite(Must(Allocate(loader, bytes.size()))).get(), bytes.data(), bytes.size());
    return Must(catalog->drafts().Seal(loader.id, {}));
  }

  Grant Publish(const std::string& bytes) {
    return Load(Must(Acquire("p", {.publish = true})), bytes);
  }
};

TEST_F(DraftingTest, APublishedVersionStaysAndItsPredecessorGoesWithItsLastReader) {
  replicas().Release(Publish("one").id);
  Pass(2 * kIdleTimeout);
  EXPECT_FALSE(catalog->admission().Reclaim(*gpu, gpu->total, {{}, {}}));
  const Grant old = Must(Acquire("p"));

  const Grant loader = Must(Acquire("p", {.publish = true}));
  EXPECT_EQ(Must(catalog->registry().Find("p"))->version->number, 1);
  EXPECT_EQ(Load(loader, "two").version->number, 2);
  EXPECT_EQ(BytesOf(old) + BytesOf(Must(Acquire("p"))), "onetwo");
  replicas().Release(old.id);
  EXPECT_EQ(ReplicaCount(), 1);
  EXPECT_THAT(Outcome(Acquire("p", {.device = other_gpu->id()})),
              FailsWith(kReplicaAbsent, "only on GPU-a"));
}

TEST_F(DraftingTest, ReadersAlwaysGetAWholeVersionWhileOthersPublish) {
  replicas().Release(Publish("whole").id);
  InParallel(8, [&](int thread) {
    for (int round = 0; round < (thread < 2 ? 30 : 300); ++round) {
      const Grant grant = thread < 2 ? Publish("whole") : Must(Acquire("p"));
      EXPECT_EQ(BytesOf(grant), "whole");
      replicas().Release(grant.id);
    }
  });
  EXPECT_EQ(Must(catalog->registry().Find("p"))->version->number, 61);
  EXPECT_EQ(ReplicaCount(), 1);
}

TEST_F(DraftingTest, APublisherThatDiesWhileItsVersionIsStoredLeavesTheData) {
  replicas().Release(Publish("one").id);
  const Grant loader = Must(Acquire("p", {.publish = true}));
  std::memcpy(MapToWrite(Must(Allocate(loader, 3))).get(), "two", 3);
  const auto dying = catalog->Subscribe("p", [&] { replicas().Release(loader.id); });
  EXPECT_THAT(Outcome(catalog->drafts().Seal(loader.id, {})), FailsWith(kLeaseNotFound));
  EXPECT_EQ(BytesOf(Must(Acquire("p"))), "two");
  EXPECT_EQ(ReplicaCount(), 1);
}

TEST_F(DraftingTest, ASourceDoesNotReplaceWhatBecameDurableDuringItsLoad) {
  gpu->held_up = true;
  std::jthread slow([&] { EXPECT_THAT(Outcome(Register("p", file)), FailsWith(kDatasetDurable)); });
  gpu->allocations.wait(0);
  Load(Must(Acquire("p", {.device = HostId(), .publish = true, .durable = true})), "only copy");
  gpu->Resume();
  slow.join();
  EXPECT_EQ(BytesOf(Must(Acquire("p"))), "only copy");
}

TEST_F(DraftingTest, ADurableDatasetThatGoesUnderALoadIsNotCalledDamaged) {
  const auto publish = [&](const std::string& bytes) {
    const Grant loader = Must(Acquire("p", {.device = HostId(), .publish = true, .durable = true}));
    replicas().Release(Load(loader, bytes).id);
  };
  const auto acquire_during = [&](uint64_t version, const std::function<void()>& change) {
    Result<Grant> grant = Fail(kCancelled);
    gpu->allocations = 0;
    gpu->held_up = true;
    std::jthread reader([&] { grant = Acquire("p", {.version = version}); });
    gpu->allocations.wait(0);
    // Timestamps may be too coarse to show the load that its file has gone.
    for (const auto& kept : std::filesystem::directory_iterator(scratch.path() + "/data")) {
      std::filesystem::resize_file(kept, 0);
    }
    change();
    gpu->Resume();
    reader.join();
    return grant;
  };
  publish("one");
  EXPECT_THAT(Outcome(acquire_during(1, [&] { publish("two"); })), FailsWith(kVersionNotFound));
  EXPECT_THAT(Outcome(acquire_during(0, [&] { Must(catalog->Unregister("p")); })),
              FailsWith(kDatasetNotFound));
  publish("three");
  EXPECT_THAT(Outcome(acquire_during(0, [] {})), FailsWith(kSourceUnreadable, "damaged"));
}

TEST_F(DraftingTest, ALoadersTimeCountsFromItsAppointment) {
  const Grant loader = Offer();
  Pass(seconds(7));
  Load(loader, "built");
  EXPECT_EQ(last_load_seconds, 7);
}

TEST_F(DraftingTest, OfManyOneLoadsAndTheOthersReadWhatItWrote) {
  std::atomic<int> loaders = 0;
  InParallel(16, [&](int) {
    Grant grant = Offer();
    if (grant.loader) grant = Load(grant, Cat("loader ", ++loaders));
    EXPECT_FALSE(grant.loader);
    EXPECT_EQ(BytesOf(grant), "loader 1");
  });
  EXPECT_EQ(ReplicaCount(), 1);
  EXPECT_EQ(LeaseCount(), 16);
}

TEST_F(DraftingTest, WhenALoaderLeavesTheNextStartsOverInFreshMemory) {
  std::atomic<int> loaders = 0;
  InParallel(8, [&](int) {
    Grant grant = Offer();
    if (grant.loader && ++loaders <= 3) {
      Must(Allocate(grant, 100));
      replicas().Release(grant.id);
    } else {
      EXPECT_EQ(BytesOf(grant.loader ? Load(grant, "fourth") : grant), "fourth");
    }
  });
  EXPECT_EQ(gpu->allocations, 4);
  EXPECT_EQ(ReplicaCount(), 1);
}

TEST_F(DraftingTest, UnsealedDataIsInvisibleAndGoesWithItsLease) {
  const Grant loader = Must(Allocate(Offer(), 100));
  EXPECT_THAT(Outcome(Acquire(loader.version->name)), FailsWith(kDatasetNotFound));
  EXPECT_THAT(Outcome(Acquire("t", {.key = "k", .may_wait = false})), FailsWith(kReplicaAbsent));
  EXPECT_THAT(Outcome(Acquire("t", {.key = "k"}, [] { return false; })), FailsWith(kCancelled));
  Must(replicas().Renew(loader.id, seconds(5), /*loaded=*/40));
  EXPECT_EQ(replicas().Summarize().replicas.at(0).loaded, 40);

  Pass(seconds(5));
  EXPECT_EQ(ReplicaCount(), 0);
  EXPECT_THAT(Outcome(catalog->drafts().Seal(loader.id, {})), FailsWith(kLeaseNotFound));
  EXPECT_TRUE(Offer().loader);
}

TEST_F(DraftingTest, KeysAndDevicesCoexistAndEachIsForgottenWithItsReplica) {
  const Grant first = Load(Offer("a"), "first");
  Load(Offer("b"), "second");
  EXPECT_TRUE(Must(Acquire("t", {.key = "a", .device = other_gpu->id()})).loader);
  const std::string name = first.version->name;
  EXPECT_THAT(Outcome(Acquire(name, {.device = other_gpu->id()})),
              FailsWith(kReplicaAbsent, "only a client"));

  replicas().Release(first.id);
  Must(Evict(name));
  EXPECT_THAT(Outcome(Acquire(name)), FailsWith(kDatasetNotFound));
  EXPECT_EQ(Load(Offer("a"), "again").version->number, 2);
  EXPECT_EQ(BytesOf(Offer("b")), "second");
  Restart();
  EXPECT_EQ(catalog->registry().After(""), nullptr);
}

TEST_F(DraftingTest, ACacheEntryThatMadeRoomIsBuiltAgain) {
  replicas().Release(Load(Offer("idle"), "bytes").id);
  Must(catalog->admission().Reclaim(*gpu, gpu->total, {{}, {}}));
  EXPECT_TRUE(Offer("idle").loader);
}

TEST_F(DraftingTest, EachStepCanBeRetriedAndRefusesWhatItShould) {
  const AcquireCommand command{.key = "k", .terms = {.request_id = "r"}};
  const Grant loader = Must(Acquire("t", command));
  EXPECT_EQ(Must(Acquire("t", command)).id, loader.id);
  Drafts& drafts = catalog->drafts();
  EXPECT_THAT(Outcome(drafts.Seal(loader.id, {})), FailsWith(kInvalidArgument, "Allocate first"));
  for (const std::vector<Tensor>& bad :
       std::vector<std::vector<Tensor>>{{{"a", "F31", {1}}},
                                        {{"a", "U8", {-1}}},
                                        {{"a", "U8", {1}}, {"a", "U8", {1}}},
                                        {{"a", "U8", {2, 3}, {1, 3}}},
                                        {{"a", "U8", {2, 3}, {3}}},
                                        {{"a", "U8", {int64_t{1} << 60}}}}) {
    EXPECT_THAT(Outcome(drafts.Allocate(loader.id, bad)), FailsWith(kInvalidArgument));
  }
  gpu->full = true;
  EXPECT_THAT(Outcome(Allocate(loader, 5)), FailsWith(kOutOfMemory, "are free"));
  gpu->full = false;

  Owned<std::byte*> mapping = MapToWrite(Must(Allocate(loader, 5)));
  EXPECT_THAT(Outcome(Allocate(loader, 6)), FailsWith(kInvalidArgument, "other tensors"));
  EXPECT_THAT(Outcome(drafts.Seal(loader.id, {})), FailsWith(kReplicaInUse, "Unmap"));
  mapping = {};
  EXPECT_THAT(Outcome(drafts.Seal(loader.id, {.digest = "short"})), FailsWith(kInvalidArgument));
  Load(loader, "bytes");
  EXPECT_EQ(gpu->allocations, 2);
  EXPECT_EQ(Must(drafts.Seal(loader.id, {})).version->number, 1);
  EXPECT_THAT(Outcome(Allocate(loader, 5)), FailsWith(kInvalidArgument, "reader"));
}

}  // namespace
}  // namespace resident::server
