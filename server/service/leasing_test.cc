// Replicas, and the leases that keep them.
#include "server/service/service_fixture.h"

namespace resident::server {
namespace {

using std::chrono::seconds;

class LeasingTest : public ServiceTest {
 protected:
  LeasingTest() { Must(Register("m", file, {.lazy = true})); }
};

TEST_F(LeasingTest, SimultaneousFirstAcquiresCauseOneLoad) {
  InParallel(64, [&](int) { EXPECT_EQ(BytesOf(Must(Acquire("m"))), "first"); });
  EXPECT_EQ(gpu->allocations, 1);
  EXPECT_EQ(LeaseCount(), 64);
}

TEST_F(LeasingTest, ALoadThatHangsHoldsUpNothingElse) {
  gpu->held_up = true;
  const std::jthread loading([&] { Must(Acquire("m")); });
  gpu->allocations.wait(0);

  EXPECT_EQ(BytesOf(Must(Acquire("m", {.query = {.device = other_gpu->id()}}))), "first");
  EXPECT_EQ(Must(Register("n", file, {.device = HostId()})), 1);
  EXPECT_THAT(Outcome(Acquire("m", {}, CancelledToken())), FailsWith(kCancelled));
  EXPECT_THAT(Outcome(Evict("m")), FailsWith(kReplicaInUse, "loading"));
  gpu->Resume();
}

TEST_F(LeasingTest, AReaderThatLeftDuringTheLoadGetsNoLease) {
  gpu->held_up = true;
  Lifeline lifeline = leases().OpenLifeline("");
  const AcquireCommand command{.terms = {.lifeline = lifeline.get().text}};
  std::jthread died(
      [&] { EXPECT_THAT(Outcome(Acquire("m", command)), FailsWith(kLifelineNotFound)); });
  gpu->allocations.wait(0);
  lifeline = {};
  gpu->Resume();
  died.join();
  EXPECT_THAT(Outcome(Acquire("m", {.query = {.device = HostId()}}, CancelledToken())),
              FailsWith(kCancelled));
  EXPECT_EQ(LeaseCount(), 0);
  EXPECT_EQ(ReplicaCount(), 2);
}

TEST_F(LeasingTest, ALoadThatThrowsFailsAndCanBeTriedAgain) {
  gpu->throws = true;
  EXPECT_THAT(Outcome(Acquire("m")), FailsWith(kSystemFailed));
  gpu->throws = false;
  EXPECT_EQ(BytesOf(Must(Acquire("m"))), "first");
}

TEST_F(LeasingTest, AbandoningARequestEndsItsLeaseWhicheverComesFirst) {
  const Lifeline mine = leases().OpenLifeline("");
  const Lifeline other = leases().OpenLifeline("");
  Must(Acquire("m", {.terms = {.lifeline = mine.get().text, .request_id = "early"}}));
  leases().Abandon("early", other.get());
  EXPECT_EQ(LeaseCount(), 1);
  leases().Abandon("early", mine.get());
  leases().Abandon("late", mine.get());
  EXPECT_THAT(Outcome(Acquire("m", {.terms = {.lifeline = mine.get().text, .request_id = "late"}})),
              FailsWith(kCancelled));
  EXPECT_EQ(LeaseCount(), 0);
}

TEST_F(LeasingTest, ALeasedReplicaOutlastsEverything) {
  const Lifeline lifeline = leases().OpenLifeline("");
  const Grant grant =
      Must(Acquire("m", {.terms = {.lifeline = lifeline.get().text, .reader = {7, "job"}}}));
  EXPECT_THAT(Outcome(Evict("m", /*force=*/true)), FailsWith(kReplicaInUse, "\"job\" (pid 7)"));
  Pass(2 * kIdleTimeout);
  Must(Unregister(*service, "m"));
  EXPECT_EQ(BytesOf(grant), "first");

  const std::weak_ptr<const DeviceBuffer> memory = MemoryOf(grant);
  leases().Release(grant.id);
  EXPECT_TRUE(memory.expired());
}

TEST_F(LeasingTest, ALeaseLastsForItsTimeToLiveFromItsLastRenewal) {
  const Grant grant = Must(Acquire("m", {.terms = {.ttl = seconds(10)}}));
  Pass(seconds(9));
  EXPECT_EQ(Must(leases().Renew(grant.id, std::nullopt)).ttl, seconds(10));
  Pass(seconds(9));
  EXPECT_EQ(LeaseCount(), 1);
  Pass(seconds(1));
  EXPECT_THAT(Outcome(leases().Renew(grant.id, std::nullopt)), FailsWith(kLeaseNotFound));
}

TEST_F(LeasingTest, ALapsedIpcLeaseBlocksEvictionUntilForced) {
  const Grant grant = Must(Acquire("m", {.query = {.kind = HandleKind::kCudaIpc}}));
  Pass(2 * kIdleTimeout);
  EXPECT_THAT(Outcome(Evict("m")), FailsWith(kReplicaInUse, "lapse"));
  Must(leases().Renew(grant.id, seconds(1)));
  EXPECT_THAT(Outcome(Evict("m", /*force=*/true)), FailsWith(kReplicaInUse, "1 reader"));
  Pass(seconds(1));
  EXPECT_GT(Must(Evict("m", /*force=*/true)), 0);
  EXPECT_EQ(LeaseCount() + ReplicaCount(), 0);
}

TEST_F(LeasingTest, RedeemingTiesALeaseUnlessItChoseATimeToLive) {
  Lifeline connection = leases().OpenLifeline("");
  const Grant tied = Must(Acquire("m"));
  const Grant timed = Must(Acquire("m", {.terms = {.ttl = seconds(600)}}));
  for (const Grant& grant : {tied, timed}) {
    const Ticket ticket{grant.segments[0].handle};
    Must(leases().Redeem(ticket, connection.get()));
    EXPECT_THAT(Outcome(leases().Redeem(ticket, connection.get())), FailsWith(kTicketNotFound));
  }
  Pass(seconds(599));
  EXPECT_EQ(LeaseCount(), 2);
  connection = {};
  EXPECT_THAT(Outcome(leases().Find(tied.id)), FailsWith(kLeaseNotFound));
  EXPECT_EQ(Outcome(leases().Find(timed.id)), "OK");
}

TEST_F(LeasingTest, ARetryTakesNoSecondLease) {
  const AcquireCommand command{.terms = {.request_id = "r"}};
  InParallel(8, [&](int) { Must(Acquire("m", command)); });
  Must(Register("m", scratch.Write("file", "other")));
  EXPECT_EQ(BytesOf(Must(Acquire("m", command))), "first");
  EXPECT_EQ(LeaseCount(), 1);
  EXPECT_THAT(Outcome(Acquire("n", command)), FailsWith(kInvalidArgument, "request_id"));
}

TEST_F(LeasingTest, AnIdleReplicaGoesUnlessItIsPinned) {
  Must(Register("pinned", scratch.Write("pinned", "x"), {.options = {.pinned = true}}));
  leases().Release(Must(Acquire("m")).id);
  Pass(kIdleTimeout - seconds(1));
  leases().Release(Must(Acquire("m")).id);
  Pass(kIdleTimeout - seconds(1));
  EXPECT_EQ(ReplicaCount(), 2);
  Pass(seconds(1));
  EXPECT_EQ(ReplicaCount(), 1);
  EXPECT_GT(Must(Evict("pinned")), 0);
}

TEST_F(LeasingTest, RandomCallsAtOnceGiveRightBytesAndLeaveNothing) {
  const std::array<std::string, 2> contents = {"zero", "one"};
  const std::array paths = {scratch.Write("0", contents[0]), scratch.Write("1", contents[1])};
  {
    const std::jthread tender(
        [&](const std::stop_token& stop) { manager->RunTimers(stop, kNever); });
    InParallel(6, [&](int seed) {
      std::mt19937 random(seed);
      for (int step = 0; step < 150; ++step) {
        const size_t which = random() % 2;
        const Lifeline lifeline = leases().OpenLifeline("");
        AcquireCommand command{.terms = {.lifeline = lifeline.get().text}};
        switch (random() % 6) {
          case 0:
            EXPECT_THAT(Outcome(Register("m", paths[which])),
                        testing::AnyOf("OK", FailsWith(kSuperseded)));
            break;
          case 1:
            std::ignore = Unregister(*service, "m");
            break;
          case 2:
            std::ignore = Evict("m");
            break;
          case 3:
            command.query.source = Source{paths[which]};
            EXPECT_EQ(BytesOf(Must(Acquire("", command))), contents[which]);
            break;
          default:
            if (const Result<Grant> grant = Acquire("m", command)) {
              EXPECT_THAT(BytesOf(*grant), testing::AnyOf("first", "zero", "one"));
            } else {
              EXPECT_THAT(Outcome(grant), FailsWith(kDatasetNotFound));
            }
        }
      }
    });
  }
  Pass(kIdleTimeout);
  EXPECT_EQ(LeaseCount() + ReplicaCount(), 0);
}

}  // namespace
}  // namespace resident::server
