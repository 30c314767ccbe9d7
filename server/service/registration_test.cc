// Names, versions, and what outlasts the server.
#include "server/service/service_fixture.h"

namespace resident::server {
namespace {

namespace fs = std::filesystem;

TEST_F(ServiceTest, RepeatingARegisterChangesNothing) {
  InParallel(16, [&](int) { EXPECT_EQ(Must(Register("m", file)), 1); });
  EXPECT_EQ(LoadCount(), 1);
}

TEST_F(ServiceTest, AChangedFileIsANewVersionAndOldReadersKeepTheirs) {
  Must(Register("m", file));
  const Grant old = Must(Acquire("m"));
  const auto written = fs::last_write_time(file);
  scratch.Write("file", "other");  // The same size, at once, and with the time put back.
  fs::last_write_time(file, written);

  EXPECT_EQ(Must(Register("m", file)), 2);
  EXPECT_EQ(BytesOf(Must(Acquire("m"))), "other");
  EXPECT_EQ(BytesOf(old), "first");
  const Grant again = Must(Acquire("m", {.query = {.version = 1}}));
  const Grant copied = Must(Acquire("m", {.query = {.version = 1, .device = HostId()}}));
  EXPECT_EQ(BytesOf(copied), "first");

  for (const Grant& grant : {old, again, copied}) leases().Release(grant.id);
  EXPECT_EQ(ReplicaCount(), 1);
  EXPECT_THAT(Outcome(Acquire("m", {.query = {.version = 1}})), FailsWith(kVersionNotFound));
}

TEST_F(ServiceTest, TheSameBytesInATouchedOrCopiedFileAreTheSameVersion) {
  Must(Register("m", file));
  fs::last_write_time(file, fs::file_time_type::clock::now() + std::chrono::hours(1));
  EXPECT_EQ(Must(Register("m", file)), 1);
  EXPECT_EQ(Must(Register("m", scratch.Write("copy", "first"))), 1);
  EXPECT_EQ(LoadCount(), 1);
}

TEST_F(ServiceTest, OneFileUnderSeveralNamesAndLinksIsOneReplica) {
  Must(Register("a", file));
  fs::create_hard_link(file, file + "-hard");
  fs::create_symlink(file, file + "-soft");
  Must(Register("b", file + "-hard"));
  Must(Register("c", file + "-soft"));
  Must(Unregister(*service, "a"));
  EXPECT_EQ(BytesOf(Must(Acquire("", {.query = {.source = Source{file}}}))), "first");
  EXPECT_EQ(LoadCount(), 1);
}

TEST_F(ServiceTest, AReloadNeverGivesAVersionOtherBytes) {
  for (const bool lazy : {false, true}) {
    const uint64_t version = Must(Register("m", scratch.Write("file", "first"), {.lazy = lazy}));
    Must(Evict("m"));
    fs::rename(scratch.Write("new", "other"), file);
    Restart();
    EXPECT_THAT(Outcome(Acquire("m")), FailsWith(kSourceChanged, "Register it again"));
    EXPECT_EQ(ReplicaCount(), 0);
    EXPECT_EQ(Must(Register("m", file)), version + 1);
  }
}

TEST_F(ServiceTest, AFailedRegisterLeavesAllAsItWas) {
  Must(Register("m", file));
  other_gpu->full = true;
  const std::string next = scratch.Write("next", "other");
  for (const char* name : {"m", "new"}) {
    EXPECT_THAT(Outcome(Register(name, next, {.device = {"all"}})),
                FailsWith(kOutOfMemory, "GPU-b"));
  }
  EXPECT_EQ(ReplicaCount(), 1);
  Restart();
  EXPECT_EQ(BytesOf(Must(Acquire("m"))), "first");
  EXPECT_THAT(Outcome(Acquire("new")), FailsWith(kDatasetNotFound));
}

TEST_F(ServiceTest, ASlowRegisterDoesNotUndoALaterCall) {
  gpu->held_up = true;
  std::jthread slow([&] { EXPECT_THAT(Outcome(Register("m", file)), FailsWith(kSuperseded)); });
  gpu->allocations.wait(0);
  Must(Register("m", scratch.Write("next", "other"), {.device = HostId()}));
  gpu->Resume();
  slow.join();
  EXPECT_EQ(ReplicaCount(), 1);
  EXPECT_EQ(BytesOf(Must(Acquire("m"))), "other");
}

TEST_F(ServiceTest, TheReloadOfAChangedDeclaredFileOutlastsTheReaderThatBeganIt) {
  Must(Register("m", file, {.options = {.declared = true}}));
  scratch.Write("file", "a longer one");
  gpu->allocations = 0;
  gpu->held_up = true;
  const CancellationSource caller;
  std::jthread reader([&] {
    std::ignore = Acquire("m", {.query = {.kind = HandleKind::kCudaIpc}}, caller.token());
  });
  gpu->allocations.wait(0);
  caller.Cancel();
  gpu->Resume();
  reader.join();
  EXPECT_EQ(Must(service->registry.Find("m"))->version->number, 2);
  EXPECT_EQ(BytesOf(Must(Acquire("m", {.query = {.may_wait = false}}))), "a longer one");
}

TEST_F(ServiceTest, NamesAndOptionsSurviveARestart) {
  const DatasetOptions options{.handle_kind = HandleKind::kCudaIpc, .pinned = true};
  Must(Register("a", file, {.options = options}));
  Must(Register("b", file));
  Restart();
  EXPECT_EQ(Must(service->registry.Find("a"))->options, options);
  EXPECT_EQ(Must(Acquire("a")).placement.kind, HandleKind::kCudaIpc);
  EXPECT_EQ(BytesOf(Must(Acquire("b", {.query = {.kind = HandleKind::kCudaIpc}}))), "first");
  EXPECT_EQ(LoadCount(), 1);
}

TEST_F(ServiceTest, ANameNeverUsesAVersionNumberTwice) {
  Must(Register("m", file));
  Must(Unregister(*service, "m"));
  EXPECT_THAT(Outcome(Unregister(*service, "m")), FailsWith(kDatasetNotFound));
  Restart();
  EXPECT_EQ(Must(Register("m", scratch.Write("file", "other"))), 2);
}

TEST_F(ServiceTest, AnAutomaticNameGoesWithItsLastReplica) {
  const Grant grant =
      Must(Acquire("", {.query = {.source = Source{scratch.Write("my data.bin", "x")}}}));
  EXPECT_THAT(grant.version->name, testing::MatchesRegex("my_data\\.bin-[0-9a-f]{12}"));
  leases().Release(grant.id);
  Pass(kIdleTimeout / 2);
  EXPECT_NE(service->registry.After(""), nullptr);
  Pass(kIdleTimeout / 2);
  EXPECT_EQ(service->registry.After(""), nullptr);
}

TEST_F(ServiceTest, AServerThatStopsLeavesNothingInADirectoryThatHasReplacedItsOwn) {
  const Scratch elsewhere;
  fs::rename(scratch.path(), elsewhere.path() + "/old");
  fs::create_directory(scratch.path());
  manager->Stop();
  EXPECT_TRUE(fs::is_empty(scratch.path()));
}

TEST_F(ServiceTest, AStateThatIsInUseNewerOrDamagedIsRefused) {
  EXPECT_THAT(Outcome(Open()), FailsWith(kStateFailed, "another server"));
  manager.reset();
  Must(Must(Database::Open(scratch.path() + "/catalog.sqlite")).Run("PRAGMA user_version = 1000"));
  EXPECT_THAT(Outcome(Open()), FailsWith(kStateFailed, "newer server"));
  const std::string path = scratch.Write("catalog.sqlite", std::string(5000, 'x'));
  EXPECT_THAT(Outcome(Open()), FailsWith(kStateFailed, path));
  EXPECT_EQ(fs::file_size(path), 5000);
}

TEST_F(ServiceTest, RequestsThatMakeNoSenseAreRefused) {
  for (const std::string& name : {std::string(), std::string("a/b"), std::string(129, 'a')}) {
    EXPECT_THAT(Outcome(Register(name, file)), FailsWith(kInvalidArgument, "name"));
  }
  EXPECT_THAT(Outcome(Register("m", "file")), FailsWith(kInvalidArgument, "absolute"));
  EXPECT_THAT(Outcome(server::Register(*service, {"m", {file}})),
              FailsWith(kDeviceAmbiguous, "GPU-b"));
  EXPECT_THAT(Outcome(Register("m", file, {.device = {"GPU-c"}, .lazy = true})),
              FailsWith(kDeviceNotFound, "GPU-a"));
  EXPECT_THAT(Outcome(Register("m", file, {.options = {HandleKind::kHost}})),
              FailsWith(kInvalidArgument, "no host handles"));
}

}  // namespace
}  // namespace resident::server
