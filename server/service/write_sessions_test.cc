// The loader role.
#include <cstring>
#include <filesystem>

#include "common/host_mapping.h"
#include "server/service/service_fixture.h"

namespace resident::server {
namespace {

using std::chrono::seconds;

class WriteSessionsTest : public ServiceTest {
 protected:
  Grant AcquireKey(const std::string& key = "k") { return Must(Acquire("t", {.key = key})); }

  Result<Grant> Allocate(const Grant& loader, int64_t size) {
    return server::Allocate(*service, loader.id, {{"data", "U8", {size}}});
  }

  Grant Publish(const std::string& bytes) {
    return Write(Must(Acquire("p", {.publish = true})), bytes);
  }
};

TEST_F(WriteSessionsTest, APublishedVersionStaysAndItsPredecessorGoesWithItsLastReader) {
  leases().Release(Publish("one").id);
  Pass(2 * kIdleTimeout);
  EXPECT_FALSE(service->evictor.Reclaim(*gpu, gpu->total, {{}, {}}));
  const Grant old = Must(Acquire("p"));

  const Grant loader = Must(Acquire("p", {.publish = true}));
  EXPECT_EQ(Must(service->registry.Find("p"))->version->number, 1);
  EXPECT_EQ(Write(loader, "two").version->number, 2);
  EXPECT_EQ(BytesOf(old) + BytesOf(Must(Acquire("p"))), "onetwo");
  leases().Release(old.id);
  EXPECT_EQ(ReplicaCount(), 1);
  EXPECT_THAT(Outcome(Acquire("p", {.query = {.kind = HandleKind::kCudaIpc}})),
              FailsWith(kReplicaAbsent, "only on GPU-a"));
  EXPECT_EQ(BytesOf(Must(Acquire("p", {.query = {.device = other_gpu->id()}}))), "two");
}

TEST_F(WriteSessionsTest, ReadersAlwaysGetAWholeVersionWhileOthersPublish) {
  leases().Release(Publish("whole").id);
  InParallel(8, [&](int thread) {
    for (int round = 0; round < (thread < 2 ? 30 : 300); ++round) {
      const Grant grant = thread < 2 ? Publish("whole") : Must(Acquire("p"));
      EXPECT_EQ(BytesOf(grant), "whole");
      leases().Release(grant.id);
    }
  });
  EXPECT_EQ(Must(service->registry.Find("p"))->version->number, 61);
  EXPECT_EQ(ReplicaCount(), 1);
}

TEST_F(WriteSessionsTest, APublisherThatDiesWhileItsVersionIsStoredLeavesTheData) {
  leases().Release(Publish("one").id);
  const Grant loader = Must(Acquire("p", {.publish = true}));
  std::memcpy(MapToWrite(Must(Allocate(loader, 3))).get(), "two", 3);
  const auto dying = service->Watch("p", [&] { leases().Release(loader.id); });
  EXPECT_THAT(Outcome(Seal(*service, loader.id, {})), FailsWith(kLeaseNotFound));
  EXPECT_EQ(BytesOf(Must(Acquire("p"))), "two");
  EXPECT_EQ(ReplicaCount(), 1);
}

TEST_F(WriteSessionsTest, ASourceDoesNotReplaceWhatBecameDurableDuringItsLoad) {
  gpu->held_up = true;
  std::jthread slow([&] { EXPECT_THAT(Outcome(Register("p", file)), FailsWith(kDatasetDurable)); });
  gpu->allocations.wait(0);
  Write(Must(Acquire("p", {.query = {.device = HostId()}, .publish = true, .durable = true})),
        "only copy");
  gpu->Resume();
  slow.join();
  EXPECT_EQ(BytesOf(Must(Acquire("p"))), "only copy");
}

TEST_F(WriteSessionsTest, ADurableDatasetThatGoesUnderALoadIsNotCalledDamaged) {
  const auto publish = [&](const std::string& bytes) {
    const Grant loader =
        Must(Acquire("p", {.query = {.device = HostId()}, .publish = true, .durable = true}));
    leases().Release(Write(loader, bytes).id);
    Must(Evict("p"));  // The next load must read the file.
  };
  const auto acquire_during = [&](uint64_t version, const std::function<void()>& change) {
    Result<Grant> grant = Fail(kCancelled);
    gpu->allocations = 0;
    gpu->held_up = true;
    std::jthread reader([&] { grant = Acquire("p", {.query = {.version = version}}); });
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
  EXPECT_THAT(Outcome(acquire_during(0, [&] { Must(Unregister(*service, "p")); })),
              FailsWith(kDatasetNotFound));
  publish("three");
  EXPECT_THAT(Outcome(acquire_during(0, [] {})), FailsWith(kSourceUnreadable, "damaged"));
}

TEST_F(WriteSessionsTest, ALoadersTimeCountsFromItsAppointment) {
  const Grant loader = AcquireKey();
  Pass(seconds(7));
  Write(loader, "built");
  EXPECT_EQ(last_load_seconds, 7);
}

TEST_F(WriteSessionsTest, OfManyOneLoadsAndTheOthersReadWhatItWrote) {
  std::atomic<int> loaders = 0;
  InParallel(16, [&](int) {
    Grant grant = AcquireKey();
    if (grant.loader) grant = Write(grant, Cat("loader ", ++loaders));
    EXPECT_FALSE(grant.loader);
    EXPECT_EQ(BytesOf(grant), "loader 1");
  });
  EXPECT_EQ(ReplicaCount(), 1);
  EXPECT_EQ(LeaseCount(), 16);
}

TEST_F(WriteSessionsTest, WhenALoaderLeavesTheNextStartsOverInFreshMemory) {
  std::atomic<int> loaders = 0;
  InParallel(8, [&](int) {
    Grant grant = AcquireKey();
    if (grant.loader && ++loaders <= 3) {
      Must(Allocate(grant, 100));
      leases().Release(grant.id);
    } else {
      EXPECT_EQ(BytesOf(grant.loader ? Write(grant, "fourth") : grant), "fourth");
    }
  });
  EXPECT_EQ(gpu->allocations, 4);
  EXPECT_EQ(ReplicaCount(), 1);
}

TEST_F(WriteSessionsTest, UnsealedDataIsInvisibleAndGoesWithItsLease) {
  const Grant loader = Must(Allocate(AcquireKey(), 100));
  EXPECT_THAT(Outcome(Acquire(loader.version->name)), FailsWith(kDatasetNotFound));
  EXPECT_THAT(Outcome(Acquire("t", {.query = {.may_wait = false}, .key = "k"})),
              FailsWith(kReplicaAbsent));
  EXPECT_THAT(Outcome(Acquire("t", {.key = "k"}, CancelledToken())), FailsWith(kCancelled));
  Must(leases().Renew(loader.id, seconds(5), /*loaded=*/40));
  EXPECT_EQ(replicas().ReportAll().at(0).loaded, 40);

  Pass(seconds(5));
  EXPECT_EQ(ReplicaCount(), 0);
  EXPECT_THAT(Outcome(Seal(*service, loader.id, {})), FailsWith(kLeaseNotFound));
  EXPECT_TRUE(AcquireKey().loader);
}

TEST_F(WriteSessionsTest, KeysAndDevicesCoexistAndEachIsForgottenWithItsReplica) {
  const Grant first = Write(AcquireKey("a"), "first");
  Write(AcquireKey("b"), "second");
  EXPECT_TRUE(Must(Acquire("t", {.query = {.device = other_gpu->id()}, .key = "a"})).loader);
  const std::string name = first.version->name;
  EXPECT_THAT(Outcome(Acquire(name, {.query = {.kind = HandleKind::kCudaIpc}})),
              FailsWith(kReplicaAbsent, "only a client"));

  leases().Release(first.id);
  Must(Evict(name));
  EXPECT_THAT(Outcome(Acquire(name)), FailsWith(kDatasetNotFound));
  EXPECT_EQ(Write(AcquireKey("a"), "again").version->number, 2);
  EXPECT_EQ(BytesOf(AcquireKey("b")), "second");
  Restart();
  Pass({});
  EXPECT_EQ(service->registry.After(""), nullptr);
}

TEST_F(WriteSessionsTest, ACacheEntryThatMadeRoomIsBuiltAgain) {
  leases().Release(Write(AcquireKey("idle"), "bytes").id);
  Must(service->evictor.Reclaim(*gpu, gpu->total, {{}, {}}));
  EXPECT_TRUE(AcquireKey("idle").loader);
}

TEST_F(WriteSessionsTest, EachStepCanBeRetriedAndRefusesWhatItShould) {
  const AcquireCommand command{.terms = {.request_id = "r"}, .key = "k"};
  const Grant loader = Must(Acquire("t", command));
  EXPECT_EQ(Must(Acquire("t", command)).id, loader.id);
  EXPECT_THAT(Outcome(Seal(*service, loader.id, {})),
              FailsWith(kInvalidArgument, "Allocate first"));
  for (const std::vector<Tensor>& bad :
       std::vector<std::vector<Tensor>>{{{"a", "F31", {1}}},
                                        {{"a", "U8", {-1}}},
                                        {{"a", "U8", {1}}, {"a", "U8", {1}}},
                                        {{"a", "U8", {2, 3}, {1, 3}}},
                                        {{"a", "U8", {2, 3}, {3}}},
                                        {{"a", "U8", {int64_t{1} << 60}}}}) {
    EXPECT_THAT(Outcome(server::Allocate(*service, loader.id, bad)), FailsWith(kInvalidArgument));
  }
  gpu->full = true;
  EXPECT_THAT(Outcome(Allocate(loader, 5)), FailsWith(kOutOfMemory, "are free"));
  gpu->full = false;

  Owned<std::byte*> mapping = MapToWrite(Must(Allocate(loader, 5)));
  EXPECT_THAT(Outcome(Allocate(loader, 6)), FailsWith(kInvalidArgument, "other tensors"));
  EXPECT_THAT(Outcome(Seal(*service, loader.id, {})), FailsWith(kReplicaInUse, "Unmap"));
  mapping = {};
  EXPECT_THAT(Outcome(Seal(*service, loader.id, {.digest = "short"})), FailsWith(kInvalidArgument));
  Write(loader, "bytes");
  EXPECT_EQ(gpu->allocations, 2);
  EXPECT_EQ(Must(Seal(*service, loader.id, {})).grant.version->number, 1);
  EXPECT_THAT(Outcome(Allocate(loader, 5)), FailsWith(kInvalidArgument, "reader"));
}

}  // namespace
}  // namespace resident::server
