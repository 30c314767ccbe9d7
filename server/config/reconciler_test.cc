// How the operator's datasets follow the declared datasets.
#include "server/config/reconciler.h"

#include "server/service/service_fixture.h"

namespace resident::server {
namespace {

using testing::ElementsAre;
using testing::Field;

class ReconcilerTest : public ServiceTest {
 protected:
  void Declare(std::map<std::string, Declaration> datasets) {
    for (auto& [name, declared] : datasets) {
      if (declared.device.empty()) declared.device = "cuda:0";
    }
    if (reconciler) return reconciler->Apply({datasets});
    const auto count = [this](const auto&...) { ++outcomes; };
    reconciler = std::make_unique<Reconciler>(*service, Config{datasets}, count,
                                              std::chrono::milliseconds(1));
  }

  void DeclareAndAwait(std::map<std::string, Declaration> datasets) {
    Declare(std::move(datasets));
    reconciler->AwaitReady({});
  }

  std::string Read(const std::string& name) {
    const Grant grant = Must(Acquire(name));
    const std::string bytes = BytesOf(grant);
    leases().Release(grant.id);
    return bytes;
  }

  bool Exists(const std::string& name) { return service->registry.Find(name).has_value(); }

  bool Failing(const Reason& reason) {
    return std::ranges::any_of(reconciler->progress().pending, [&](const auto& pending) {
      return pending.error && pending.error->Is(reason);
    });
  }

  std::atomic<int> outcomes = 0;
  std::unique_ptr<Reconciler> reconciler;
};

TEST_F(ReconcilerTest, ReadyMeansResidentAndAnEarlyReaderWaitsForTheLoad) {
  gpu->held_up = true;
  Declare({{"m", {{file}}}});
  gpu->allocations.wait(0);
  EXPECT_FALSE(reconciler->progress().ready);
  EXPECT_THAT(Outcome(Acquire("m", {.query = {.may_wait = false}})), FailsWith(kReplicaAbsent));
  const std::jthread early([&] { EXPECT_EQ(Read("m"), "first"); });

  gpu->Resume();
  reconciler->AwaitReady({});
  Must(Acquire("m", {.query = {.may_wait = false}}));
  EXPECT_EQ(LoadCount(), 1);
}

TEST_F(ReconcilerTest, AFailingOrHangingDatasetHoldsUpNoOtherAndIsTriedAgain) {
  gpu->held_up = true;
  const std::string late = scratch.path() + "/late";
  Declare({{"a", {{file}}}, {"b", {{late}, "host"}}, {"c", {{scratch.Write("c", "c")}, "cuda:1"}}});
  Await([&] { return Failing(kSourceNotFound) && reconciler->progress().pending.size() == 2; });
  EXPECT_THAT(reconciler->progress().pending, ElementsAre(Field(&Reconciler::Pending::name, "a"),
                                                          Field(&Reconciler::Pending::name, "b")));

  std::filesystem::rename(scratch.Write("partial", "late"), late);
  gpu->Resume();
  reconciler->AwaitReady({});
  EXPECT_EQ(ReplicaCount(), 3);
  Await([&] { return outcomes == 4; });  // The failure once, however often it was tried.
}

TEST_F(ReconcilerTest, AnyNumberOfHangingDatasetsDelayNoOther) {
  gpu->held_up = true;
  std::map<std::string, Declaration> datasets = {{"z", {{file}, "host"}}};
  for (int i = 0; i < 40; ++i) datasets[Cat(i)] = {{scratch.Write(Cat(i), Cat(i))}};
  Declare(datasets);
  Await([&] { return gpu->allocations == 40 && outcomes == 1; });
  Must(Acquire("z", {.query = {.device = HostId(), .may_wait = false}}));
  gpu->Resume();
  EXPECT_TRUE(reconciler->AwaitReady({}));
}

TEST_F(ReconcilerTest, ALazyDatasetIsNotLoadedAndItsMissingFileDelaysNothing) {
  DeclareAndAwait({{"here", {.source = {file}, .lazy = true}},
                   {"missing", {.source = {file + "-missing"}, .lazy = true}}});
  EXPECT_TRUE(Failing(kSourceNotFound));
  EXPECT_THAT(Outcome(Register("missing", file)), FailsWith(kDatasetDeclared));
  EXPECT_EQ(LoadCount(), 0);
  EXPECT_EQ(Read("here"), "first");
  EXPECT_GT(Must(Evict("here")), 0);
}

TEST_F(ReconcilerTest, OnlyTheFileChangesADeclaredDataset) {
  DeclareAndAwait({{"m", {{file}}}});
  Must(Register("alias", file));
  EXPECT_THAT(Outcome(Register("m", file)), FailsWith(kDatasetDeclared));
  EXPECT_THAT(Outcome(Unregister(*service, "m")), FailsWith(kDatasetDeclared));
  for (const char* name : {"m", "alias"}) {
    EXPECT_THAT(Outcome(Evict(name)), FailsWith(kDatasetDeclared));
  }
  Pass(2 * kIdleTimeout);
  EXPECT_EQ(ReplicaCount(), 1);

  Declare({});
  Await([&] { return !Exists("m"); });
  EXPECT_EQ(Read("alias"), "first");
  Must(Register("m", file));
}

TEST_F(ReconcilerTest, TheOldVersionServesUntilTheNewOneHasLoaded) {
  DeclareAndAwait({{"m", {{file}}}});
  gpu->full = true;
  Declare({{"m", {{scratch.Write("next", "second")}}}});
  Await([&] { return Failing(kOutOfMemory); });
  EXPECT_TRUE(reconciler->progress().ready);
  EXPECT_EQ(Read("m"), "first");

  gpu->full = false;
  Await([&] { return reconciler->progress().pending.empty(); });
  EXPECT_EQ(Read("m"), "second");
  EXPECT_EQ(ReplicaCount(), 1);
}

TEST_F(ReconcilerTest, ApplyingAgainPicksUpAChangedFileAndSurvivesALostOne) {
  DeclareAndAwait({{"m", {{file}}}});
  scratch.Write("file", "other");
  Declare({{"m", {{file}}}});
  Await([&] { return outcomes == 2; });
  EXPECT_EQ(Read("m"), "other");

  std::filesystem::remove(file);
  Declare({{"m", {{file}}}});
  Await([&] { return outcomes == 3; });
  EXPECT_TRUE(reconciler->progress().ready && Failing(kSourceNotFound));
  EXPECT_EQ(Read("m"), "other");

  std::filesystem::rename(scratch.Write("partial", "third"), file);
  Await([&] { return outcomes == 4; });
  EXPECT_EQ(Read("m"), "third");
}

TEST_F(ReconcilerTest, AReaderThatMustLoadAReplacedFileGetsItAsANewVersion) {
  DeclareAndAwait({{"m", {.source = {file}, .lazy = true}}});
  scratch.Write("file", "replaced");
  EXPECT_EQ(Read("m"), "replaced");
  EXPECT_THAT(Outcome(Unregister(*service, "m")), FailsWith(kDatasetDeclared));
}

TEST_F(ReconcilerTest, AnEditThatIsTakenBackDuringItsLoadIsNeverSeen) {
  DeclareAndAwait({{"m", {{file}}}});
  gpu->held_up = true;
  Declare({{"m", {{scratch.Write("mistake", "mistake")}}}});
  gpu->allocations.wait(1);
  Declare({{"m", {{file}}}});
  gpu->Resume();
  reconciler->AwaitReady({});
  EXPECT_EQ(Must(Acquire("m")).version->number, 1);
}

TEST_F(ReconcilerTest, TheReplicaOnADeviceThatIsNoLongerDeclaredGoesIdle) {
  DeclareAndAwait({{"m", {{file}, "all"}}});
  EXPECT_EQ(ReplicaCount(), 2);
  DeclareAndAwait({{"m", {{file}, "cuda:1"}}});
  Pass(2 * kIdleTimeout);
  EXPECT_EQ(ReplicaCount(), 1);
  Must(Acquire("m", {.query = {.device = other_gpu->id(), .may_wait = false}}));

  Declare({{"m", {{file}, "cuda:2"}}});
  Await([&] { return Failing(kDeviceNotFound); });
}

TEST_F(ReconcilerTest, EditsMadeWhileTheServerWasDownCountAtOnce) {
  DeclareAndAwait({{"kept", {{file}}}, {"moved", {{file}}}, {"removed", {{file}}}});
  Must(Register("own", file));
  reconciler.reset();
  Restart();

  Declare({{"kept", {{file}}}, {"moved", {{file + "-missing"}}}});
  EXPECT_FALSE(Exists("moved"));
  EXPECT_FALSE(Exists("removed"));
  EXPECT_TRUE(Exists("own"));
  EXPECT_EQ(Must(Acquire("kept")).version->number, 1);
}

TEST_F(ReconcilerTest, TheLastOfManyQuickEditsWins) {
  const std::array files = {file, scratch.Write("second", "second")};
  std::minstd_rand random(1);
  for (int edit = 0; edit < 200; ++edit) {
    std::map<std::string, Declaration> datasets;
    for (const char* name : {"a", "b", "c"}) {
      if (random() % 3)
        datasets[name] = {.source = {files[random() % 2]}, .lazy = random() % 3 == 0};
    }
    Declare(datasets);
    if (edit % 8 == 0) reconciler->AwaitReady({});
  }
  DeclareAndAwait({{"a", {{files[1]}}}});
  EXPECT_EQ(Read("a"), "second");
  Await([&] { return !Exists("b") && !Exists("c") && ReplicaCount() == 1; });
}

}  // namespace
}  // namespace resident::server
