// What a server takes over from an earlier one: its readers' replicas, and its pinned datasets.
#include <future>

#include "server/service/hand_back.h"
#include "server/service/service_fixture.h"

namespace resident::server {
namespace {

class RecoveryTest : public ServiceTest {
 protected:
  struct Held {
    std::string receipt;
    Fd descriptor;
  };

  RecoveryTest() { return_timeout = std::chrono::seconds(1); }

  Held Hold(const Grant& grant) {
    return {manager->signer().Sign(grant.receipt.value_or(Receipt())),
            Fd(dup(MemoryOf(grant)->segments()[0]->handle.descriptor.get()))};
  }

  Status HandBack(const Held& held, const Lifeline& lifeline) {
    return HandBackReceiver(*service, manager->signer(), lifeline.get())
        .Receive(held.receipt, 0, Fd(dup(held.descriptor.get())));
  }
};

TEST_F(RecoveryTest, ReadersThatReturnAtOnceShareOneReplicaAndALoadWaitsForThem) {
  Must(Register("m", file));
  std::vector<Held> readers(8);
  for (Held& reader : readers) reader = Hold(Must(Acquire("m")));
  Restart();

  auto newcomer = std::async(std::launch::async, [&] { return Acquire("m"); });
  Lifeline lifeline = leases().OpenLifeline("");
  InParallel(16, [&](int i) { Must(HandBack(readers[i % 8], lifeline)); });
  EXPECT_EQ(BytesOf(Must(newcomer.get())), "first");
  EXPECT_EQ(LeaseCount(), 9);
  EXPECT_EQ(ReplicaCount(), 1);
  EXPECT_EQ(LoadCount(), 0);
  lifeline = {};
  EXPECT_EQ(LeaseCount(), 1);
}

TEST_F(RecoveryTest, AReaderThatReturnsLateKeepsItsOwnCopyUntilItLeaves) {
  Must(Register("m", file));
  const Held late = Hold(Must(Acquire("m")));
  Restart();
  auto newcomer = std::async(std::launch::async, [&] { return Acquire("m"); });
  Pass(return_timeout);
  Must(newcomer.get());

  Lifeline lifeline = leases().OpenLifeline("");
  Must(HandBack(late, lifeline));
  EXPECT_EQ(ReplicaCount(), 2);
  lifeline = {};
  EXPECT_EQ(ReplicaCount(), 1);
  EXPECT_EQ(service->node.BudgetOf(*gpu).UsageOf({}).charged, gpu->used);
}

TEST_F(RecoveryTest, BuiltDataKeepsItsNameOnlyIfAReaderBringsItBack) {
  const Held kept = Hold(Write(Must(Acquire("t", {.key = "kept"})), "built"));
  const Held lost = Hold(Write(Must(Acquire("t", {.key = "lost"})), "other"));
  Restart();
  const Lifeline lifeline = leases().OpenLifeline("");
  EXPECT_THAT(Outcome(HandBack({kept.receipt, Fd(dup(lost.descriptor.get()))}, lifeline)),
              FailsWith(kInvalidArgument, "other memory"));
  Must(HandBack(kept, lifeline));
  Pass(return_timeout);
  EXPECT_EQ(service->registry.All().size(), 1);
  EXPECT_EQ(BytesOf(Must(Acquire("t", {.key = "kept"}))), "built");
}

TEST_F(RecoveryTest, PinnedDatasetsComeBackWhereTheyWereResident) {
  return_timeout = {};
  const RegisterCommand lazy{.options = {.pinned = true}, .lazy = true};
  for (const char* name : {"loaded", "evicted"}) {
    Must(Register(name, scratch.Write(name, name), {.options = {.pinned = true}}));
  }
  for (const char* name : {"used", "unused"}) Must(Register(name, scratch.Write(name, name), lazy));
  Must(Acquire("used", {.query = {.device = other_gpu->id()}}));
  Must(Evict("evicted"));
  Restart();
  Pass({});

  std::set<std::string> resident;
  for (const ReplicaReport& replica : replicas().ReportAll()) {
    resident.insert(Cat(replica.name, " on ", replica.placement.device->id().text));
  }
  EXPECT_THAT(resident, testing::ElementsAre("loaded on GPU-a", "used on GPU-b"));
}

}  // namespace
}  // namespace resident::server
