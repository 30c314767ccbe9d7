// Budgets, eviction, waiting for memory, and promises.
#include <future>
#include <random>

#include "server/service/prefetch.h"
#include "server/service/service_fixture.h"

namespace resident::server {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr uint64_t kUnit = 64 << 10;
constexpr Duration kLong = std::chrono::minutes(1);

// The GPU has ten units, and the other a budget of four.
class AdmissionTest : public ServiceTest {
 protected:
  AdmissionTest() {
    gpu->total = 10 * kUnit;
    budgets[other_gpu] = 4 * kUnit;
    Restart();
  }

  Result<uint64_t> Add(const std::string& name, uint64_t units, const RegisterCommand& more = {}) {
    now = now.load() + seconds(1);
    return Register(name, scratch.Write(name, std::string(units * kUnit, name[0])), more);
  }

  Grant Hold(const std::string& name, uint64_t units) {
    Must(Add(name, units));
    return Must(Acquire(name));
  }

  // Returns once the request is waiting in the queue.
  std::future<Result<Grant>> Wait(const std::string& name, Hints hints = {}) {
    hints.deadline = kNever;
    const size_t before = account().waiting;
    auto waiter =
        std::async(std::launch::async, [=, this] { return Acquire(name, {.hints = hints}); });
    while (account().waiting == before) std::this_thread::yield();
    return waiter;
  }

  std::vector<std::string> Resident() {
    std::set<std::string> names;
    for (const ReplicaReport& replica : replicas().ReportAll()) {
      if (!replica.loaded) names.insert(replica.name);
    }
    return {names.begin(), names.end()};
  }

  Result<uint64_t> Reclaim(uint64_t bytes, const Hints& hints = {}) {
    return service->evictor.Reclaim(*gpu, bytes, {hints, {}});
  }

  MemoryBudget::Usage account() { return service->node.BudgetOf(*gpu).UsageOf({}); }
};

TEST_F(AdmissionTest, TheLowestPriorityAndThenTheLeastRecentlyUsedGoesFirst) {
  Must(Add("high", 2, {.options = {.priority = 1}}));
  for (const char* name : {"used", "old", "new"}) Must(Add(name, 2));
  Must(Add("low", 2, {.options = {.priority = -1}}));
  leases().Release(Must(Acquire("used")).id);
  for (const char* victim : {"low", "old", "new", "used", "high"}) {
    EXPECT_THAT(Resident(), testing::Contains(victim));
    const auto letter = static_cast<char>(std::toupper(victim[0]));  // Equal bytes would be shared.
    Hold(std::string(1, letter), 2);
    EXPECT_THAT(Resident(), testing::Not(testing::Contains(victim)));
    EXPECT_EQ(ReplicaCount(), 5);
  }
}

TEST_F(AdmissionTest, ABudgetHoldsWhateverIsFreeAndAnEvictedDatasetComesBack) {
  const RegisterCommand there{.device = other_gpu->id()};
  for (const char* name : {"a", "b", "c"}) Must(Add(name, 2, there));
  EXPECT_THAT(Resident(), ElementsAre("b", "c"));
  EXPECT_EQ(BytesOf(Must(Acquire("a", {.query = {.device = other_gpu->id()}}))),
            std::string(2 * kUnit, 'a'));
  EXPECT_THAT(Resident(), ElementsAre("a", "c"));
  EXPECT_THAT(Outcome(Add("huge", 5, {.device = other_gpu->id(), .deadline = kLong})),
              FailsWith(kOutOfMemory, "more than the whole budget"));
}

TEST_F(AdmissionTest, NothingGoesUnlessThatMakesEnoughRoomAndTheFailureSaysWhoHoldsWhat) {
  Must(Add("pinned", 3, {.options = {.pinned = true}}));
  Must(Add("read", 4));
  Must(Acquire("read", {.terms = {.reader = {42, "train.py"}}}));
  Must(Add("idle", 2));
  EXPECT_EQ(Outcome(Add("big", 4)),
            "OUT_OF_MEMORY: cannot load \"big\" (256.0 KiB) on GPU-a: memory is short by 192.0 KiB."
            " 64.0 KiB of 640.0 KiB are free. Held: \"read\" (256.0 KiB, 1 reader: \"train.py\", "
            "pid 42), \"pinned\" (192.0 KiB, pinned), \"idle\" (128.0 KiB, idle). Release or evict "
            "one, give a deadline to wait, or use another device.");
  EXPECT_THAT(Outcome(Reclaim(4 * kUnit)), FailsWith(kOutOfMemory, "cannot make 256.0 KiB free"));
  EXPECT_THAT(Resident(), ElementsAre("idle", "pinned", "read"));
  EXPECT_EQ(Must(Reclaim(3 * kUnit)), 2 * kUnit);
  EXPECT_EQ(Must(Reclaim(3 * kUnit)), 0);
}

TEST_F(AdmissionTest, NothingGoesForADatasetWhoseFileIsGone) {
  Must(Add("gone", 6, {.lazy = true}));
  Must(Add("idle", 6));
  std::filesystem::remove(scratch.path() + "/gone");
  EXPECT_THAT(Outcome(Acquire("gone")), FailsWith(kSourceNotFound));
  EXPECT_THAT(Resident(), ElementsAre("idle"));
}

TEST_F(AdmissionTest, AWaiterIsNotStarvedBySmallRequestsOrByAReaderThatComesStraightBack) {
  const Grant held = Hold("held", 6);
  Must(Add("big", 8, {.lazy = true}));
  auto big = Wait("big");
  EXPECT_THAT(Outcome(Add("small", 1)), FailsWith(kOutOfMemory, "1 earlier request"));
  EXPECT_THAT(Outcome(Acquire("big")), FailsWith(kOutOfMemory, "\"held\""));
  leases().Release(Must(Acquire("held")).id);

  leases().Release(held.id);
  const Result<Grant> again = Acquire("held");
  if (again) leases().Release(again->id);  // It came in a moment when the waiter was looking.
  EXPECT_EQ(BytesOf(Must(big.get())), std::string(8 * kUnit, 'b'));
  EXPECT_EQ(account().waiting, 0);
}

TEST_F(AdmissionTest, WaitersAreServedByPriorityAndThenInTurn) {
  Grant holder = Hold("held", 10);
  for (const char* name : {"first", "second", "urgent"}) Must(Add(name, 10, {.lazy = true}));
  auto first = Wait("first");
  auto second = Wait("second");
  auto urgent = Wait("urgent", {.priority = 1});
  for (auto* next : {&urgent, &first, &second}) {
    leases().Release(holder.id);
    holder = Must(next->get());
  }
}

TEST_F(AdmissionTest, AWaiterGetsTheBudgetThatAReaderWithAPromiseLeaves) {
  const ReplicaQuery there{.device = other_gpu->id()};
  for (const char* name : {"held", "next"}) Must(Add(name, 4, {.lazy = true}));
  const Grant held = Must(Acquire("held", {.query = there, .hints = {.private_bytes = kUnit}}));
  auto next = std::async(std::launch::async, [&] {
    return Acquire("next", {.query = there, .hints = {.deadline = kNever}});
  });
  Await([&] { return service->node.BudgetOf(*other_gpu).UsageOf({}).waiting == 1; });
  leases().Release(held.id);
  Must(next.get());
}

TEST_F(AdmissionTest, HigherPrioritiesOvertakeAWaiterOnlySoOften) {
  const Grant held = Hold("held", 6);
  Must(Add("big", 8, {.lazy = true}));
  auto big = Wait("big");
  const auto overtake = [&] { return Reclaim(kUnit, {.priority = 1}); };
  for (int time = 0; time < AdmissionQueue::kMaxOvertaken; ++time) Must(overtake());
  EXPECT_THAT(Outcome(overtake()), FailsWith(kOutOfMemory, "earlier"));
  leases().Release(held.id);
  Must(big.get());
}

TEST_F(AdmissionTest, AWaiterThatRunsOutOfTimeOrLeavesHoldsUpNobody) {
  Hold("held", 6);
  Must(Add("big", 8, {.lazy = true}));
  EXPECT_THAT(Outcome(Acquire("big", {.hints = {.deadline = std::chrono::milliseconds(20)}})),
              FailsWith(kOutOfMemory, "by the deadline"));
  EXPECT_THAT(Outcome(Acquire("big", {.hints = {.deadline = kLong}}, CancelledToken())),
              FailsWith(kCancelled));
  Must(Add("small", 4));
}

TEST_F(AdmissionTest, AWaiterSeesAnotherProcessFreeItsMemory) {
  gpu->foreign = 8 * kUnit;
  Must(Add("big", 8, {.lazy = true}));
  auto big = Wait("big");
  gpu->foreign = 0;
  Must(big.get());
}

TEST_F(AdmissionTest, PrivateRoomIsMadeWithTheLoadOrNotAtAll) {
  Must(Add("idle", 8));
  Must(Add("model", 4, {.lazy = true}));
  EXPECT_THAT(Outcome(Acquire("model", {.hints = {.private_bytes = 7 * kUnit}})),
              FailsWith(kOutOfMemory, "and keep 448.0 KiB free"));
  EXPECT_THAT(Resident(), ElementsAre("idle"));
  EXPECT_THAT(Outcome(Acquire("idle", {.hints = {.private_bytes = 3 * kUnit}})),
              FailsWith(kOutOfMemory));
  EXPECT_EQ(LeaseCount(), 0);
  Must(Acquire("model", {.hints = {.private_bytes = 6 * kUnit}}));
  EXPECT_THAT(Resident(), ElementsAre("model"));
}

TEST_F(AdmissionTest, RoomIsPromisedToOneCallerOnly) {
  Must(Add("model", 2));
  std::atomic<int> promised = 0;
  InParallel(8, [&](int) {
    promised += Acquire("model", {.hints = {.private_bytes = 5 * kUnit}}).has_value();
  });
  EXPECT_EQ(promised, 1);
  EXPECT_THAT(Outcome(Add("other", 4)), FailsWith(kOutOfMemory, "320.0 KiB promised"));
  Must(Add("other", 3));
}

TEST_F(AdmissionTest, APromiseEndsWhenItIsUsedOrReleasedOrOld) {
  Must(Add("model", 1));
  const AcquireCommand hinted{.terms = {.ttl = kNever, .request_id = "r"},
                              .hints = {.private_bytes = 4 * kUnit}};
  const Grant grant = Must(Acquire("model", hinted));
  Must(Acquire("model", hinted));
  EXPECT_EQ(account().promised, 4 * kUnit);
  gpu->foreign = 3 * kUnit;
  EXPECT_EQ(account().promised, kUnit);

  Must(Reclaim(0, {.private_bytes = 2 * kUnit}));
  EXPECT_EQ(account().promised, 3 * kUnit);
  leases().Release(grant.id);
  gpu->foreign = 0;
  Must(Add("the-servers-own", 2));
  EXPECT_EQ(account().promised, 2 * kUnit);
  Pass(Promise::kLifetime);
  EXPECT_EQ(account().promised, 0);
}

TEST_F(AdmissionTest, ALoaderGetsItsPrivateRoomAndEvictsForItsData) {
  Must(Add("idle", 8));
  const Grant loader = Must(Acquire("t", {.hints = {.private_bytes = 2 * kUnit}, .key = "k"}));
  const auto allocate = [&](int64_t units) {
    return server::Allocate(*service, loader.id, {{"data", "U8", {units * int64_t{kUnit}}}});
  };
  EXPECT_THAT(Outcome(allocate(9)), FailsWith(kOutOfMemory, "promised"));
  Must(allocate(8));
  EXPECT_THAT(Resident(), IsEmpty());
}

TEST_F(AdmissionTest, WithoutAFigureOfWhatIsFreeTheDriversRefusalMakesRoom) {
  gpu->tells_capacity = false;
  for (const char* name : {"a", "b", "c"}) Must(Add(name, 4));
  EXPECT_THAT(Resident(), ElementsAre("b", "c"));
}

TEST_F(AdmissionTest, AContextThatExpiresDuringALoadCostsOnlyItsOwnSize) {
  gpu->total = 1 << 30;
  for (const char* name : {"a", "b", "c"}) Must(Add(name, 2));
  gpu->foreign = gpu->total - gpu->used - (3 * kUnit);
  gpu->context_size = 2 * kUnit;
  gpu->held_up = true;
  auto load = std::async(std::launch::async, [this] { return Add("d", 2); });
  Await([this] { return gpu->allocations == 4; });
  gpu->context_exists = false;
  gpu->Resume();
  Must(load.get());
  EXPECT_THAT(Resident(), ElementsAre("b", "c", "d"));
}

TEST_F(AdmissionTest, APrefetchLeavesNoLeaseAndDisplacesNothingThatMattersMore) {
  Must(Add("precious", 6, {.options = {.priority = 1}}));
  Must(Add("next", 6, {.lazy = true}));
  const PrefetchCommand next{{.name = "next", .device = gpu->id()}};
  EXPECT_THAT(Outcome(Prefetch(*service, next)), FailsWith(kOutOfMemory));
  Must(Add("precious", 6));

  PrefetchQueue prefetcher(*service);
  EXPECT_THAT(Outcome(prefetcher.Add({{.name = "nope"}})), FailsWith(kDatasetNotFound));
  Must(prefetcher.Add(next));
  while (Resident() != std::vector<std::string>{"next"} || LeaseCount() > 0) {
    std::this_thread::yield();
  }
}

TEST_F(AdmissionTest, APrioritySurvivesARestart) {
  Must(Add("a", 1, {.options = {.priority = -7}}));
  Restart();
  EXPECT_EQ(Must(service->registry.Find("a"))->options.priority, -7);
}

TEST_F(AdmissionTest, UnderChurnEveryWaiterGetsRightBytesWithinTheBudget) {
  for (int i = 0; i < 6; ++i) Must(Add(Cat(i), 1 + (i % 3), {.lazy = true}));
  InParallel(6, [&](int thread) {
    std::minstd_rand random(thread + 1);
    for (int round = 0; round < 40; ++round) {
      const int i = static_cast<int>(random() % 6);
      const Hints hints{static_cast<int32_t>(random() % 3), kLong};
      const Grant grant =
          Must(Acquire(Cat(i), {.query = {.device = other_gpu->id()}, .hints = hints}));
      EXPECT_LE(other_gpu->used, 4 * kUnit);
      EXPECT_TRUE(BytesOf(grant) == std::string((1 + (i % 3)) * kUnit, Cat(i)[0]));
      leases().Release(grant.id);
    }
  });
  EXPECT_EQ(service->node.BudgetOf(*other_gpu).UsageOf({}).charged, other_gpu->used);
}

TEST_F(AdmissionTest, BudgetsAreReadAsPeopleTypeThem) {
  const BudgetLimits parsed =
      Must(ParseBudgetLimits({"cuda:1 = 50 %", " 2GiB", "cpu=1.5 MB"}, "50%", devices));
  EXPECT_EQ(parsed.at(gpu), 2ULL << 30);
  EXPECT_NEAR(parsed.at(other_gpu), other_gpu->total / 2.0, 10'000);
  EXPECT_EQ(parsed.at(devices.all().back().get()), 1'500'000);
  for (const char* bad : {"", "0", "101%", "lots", "cuda:2=1G", "cuda:0=", "=1G", "1G,2G"}) {
    EXPECT_THAT(Outcome(ParseBudgetLimits({bad}, "50%", devices)), testing::HasSubstr("--budget: "))
        << bad;
  }
}

}  // namespace
}  // namespace resident::server
