// What callers make the server hold is bounded, gives way when it is idle, and can be ended.
#include <future>

#include "server/service/service_fixture.h"

namespace resident::server {
namespace {

class LimitsTest : public ServiceTest {
 protected:
  static constexpr uint64_t kPart = 64 << 10;

  // Restarts with these tenants and a GPU of ten parts, and makes the calls the first tenant's.
  void Declare(const std::vector<Tenant>& declared) {
    gpu->total = 10 * kPart;
    for (const Tenant& tenant : declared) {
      tenants.emplace_back(tenant, SourceAllowlist{Roots({files.path()})});
    }
    Restart();
    Become(declared[0].name);
  }

  void Become(const std::string& tenant) { service = manager->Find(tenant).get(); }

  Result<uint64_t> Add(const std::string& name, uint64_t parts, const RegisterCommand& more = {}) {
    now = now.load() + std::chrono::seconds(1);
    return Register(name, files.Write(name, std::string(parts * kPart, name[0])), more);
  }

  bool IsResident(const std::string& name) {
    return std::ranges::contains(replicas().ReportAll(), name, &ReplicaReport::name);
  }

  const Scratch files;
};

TEST_F(LimitsTest, TheOperatorEvictsItsOwnIdleDataAndThenTenantsButATenantOnlyItsOwn) {
  Declare({{.name = "a"}, {.name = "b"}});
  Must(Add("old", 2, {.options = {.priority = 9}}));
  Must(Add("pinned", 2, {.options = {.pinned = true}}));
  Become("b");
  Must(Add("new", 2));
  EXPECT_THAT(Outcome(Add("big", 7)), FailsWith(kOutOfMemory));
  Become("");
  Must(Add("own", 4));
  EXPECT_THAT(Outcome(Add("huge", 9)), FailsWith(kOutOfMemory, R"("pinned" of the tenant "a")"));
  Must(Add("model", 6));
  EXPECT_FALSE(IsResident("own") || IsResident("old"));
  EXPECT_TRUE(IsResident("new") && IsResident("pinned"));
}

TEST_F(LimitsTest, OnlyAPromiseWithinAQuotaKeepsOtherTenantsOut) {
  Declare({{.name = "free", .read_only = true}, {.name = "bounded", .quota = 4 * kPart}});
  const auto promise = [&](uint64_t parts) {
    return service->evictor.Reclaim(*gpu, 0, {{.private_bytes = parts * kPart}, {}});
  };
  Must(promise(9));
  EXPECT_THAT(Outcome(promise(2)), FailsWith(kOutOfMemory, "promised"));
  Become("bounded");
  Must(promise(4));
  Become("");
  EXPECT_THAT(Outcome(Add("seven", 7)), FailsWith(kOutOfMemory, "promised"));
  Must(Add("six", 6));
}

TEST_F(LimitsTest, AtTheLimitOfReplicasAnIdleOneMakesWay) {
  Declare({{.name = "a", .max_replicas = 2}});
  for (const char* name : {"first", "second", "third"}) Must(Add(name, 1));
  EXPECT_FALSE(IsResident("first"));
  for (const char* name : {"second", "third"}) Must(Acquire(name));
  EXPECT_THAT(Outcome(Acquire("first")), FailsWith(kTooManyRequests, "2 replicas"));
}

TEST_F(LimitsTest, MetadataIsLimitedInSumAndIdleAutomaticNamesMakeWay) {
  Declare({{.name = "a", .max_metadata = 8 << 10}});
  for (int key = 0; key < 50; ++key) {
    leases().Release(Write(Must(Acquire("built", {.key = Cat(key)})), "bytes").id);
    EXPECT_LE(service->metadata.used(), 8 << 10);
  }
  int names = 0;
  while (Add(Cat(names), 1, {.lazy = true})) ++names;
  EXPECT_THAT(Outcome(Add("more", 1, {.lazy = true})), FailsWith(kTooManyRequests, "8.0 KiB"));
  EXPECT_EQ(ReplicaCount(), 0);
  while (names > 0) Must(Unregister(*service, Cat(--names)));
  Pass({});
  EXPECT_EQ(service->metadata.used(), 0);
}

TEST_F(LimitsTest, ALoadWhoseCallerHasLeftGoesOnUntilItIsRemoved) {
  const CancellationSource caller;
  gpu->held_up = true;
  auto call =
      std::async(std::launch::async, [&] { return Register("m", file, {}, caller.token()); });
  gpu->allocations.wait(0);
  EXPECT_THAT(Outcome(Unregister(*service, "m")), FailsWith(kDatasetNotFound));
  caller.Cancel();
  EXPECT_TRUE(IsResident("m"));
  Must(Unregister(*service, "m"));
  gpu->Resume();
  EXPECT_THAT(Outcome(call.get()), FailsWith(kCancelled));
  EXPECT_EQ(gpu->used, 0);
  EXPECT_EQ(service->registry.After(""), nullptr);
}

TEST_F(LimitsTest, AnAutomaticNameStaysWhileItsEarlyReaderWaitsForMemory) {
  gpu->foreign = gpu->total.load();
  const AcquireCommand command{
      .query = {.source = Source{file}, .early = std::vector<std::string>()},
      .hints = {.deadline = std::chrono::minutes(1)}};
  auto call = std::async(std::launch::async, [&] { return Acquire("", command); });
  Await([&] { return service->registry.After("") != nullptr; });
  const DatasetPtr named = service->registry.After("");
  EXPECT_TRUE(service->names.RemoveUnusedNames(named->version->content->id()));
  gpu->foreign = 0;
  EXPECT_EQ(Must(call.get()).version, named->version);
  EXPECT_EQ(service->registry.After(""), named);
}

TEST_F(LimitsTest, TwoIdleReplicasOfOneContentAreBothEvictedAtTheirIdleTimeout) {
  gpu->total = 4 * kPart;
  Must(Add("twice", 2, {.options = {HandleKind::kCudaIpc}}));
  leases().Release(Must(Acquire("twice", {.query = {.kind = HandleKind::kCudaVmm}})).id);
  now = now.load() + kIdleTimeout;
  Must(Add("big", 4));
  EXPECT_EQ(ReplicaCount(), 1);
}

}  // namespace
}  // namespace resident::server
