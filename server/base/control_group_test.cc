#include "server/base/control_group.h"

#include <map>

#include "tests/support/scratch.h"

namespace resident::server {
namespace {

class ControlGroupTest : public testing::Test {
 protected:
  ControlGroup With(const std::string& membership,
                    const std::map<std::string, std::string>& files) {
    Write("proc/self/cgroup", membership);
    for (const auto& [name, text] : files) Write("sys/fs/cgroup/" + name, text + "\n");
    return ControlGroup(scratch.path());
  }

  void Write(const std::filesystem::path& name, const std::string& text) {
    std::filesystem::create_directories(scratch.path() / name.parent_path());
    scratch.Write(name, text);
  }

  const Scratch scratch;
};

TEST_F(ControlGroupTest, TheTightestLimitUpToTheRootCounts) {
  const ControlGroup group =
      With("0::/pod/server\n", {{"pod/cpu.max", "250000 100000"},
                                {"pod/server/cpu.max", "max 100000"},
                                {"pod/memory.max", "1000"},
                                {"pod/memory.current", "900"},
                                {"pod/memory.stat", "file 500\nactive_file 20\ninactive_file 30"},
                                {"pod/server/memory.max", "800"},
                                {"pod/server/memory.current", "100"},
                                {"other/cpu.max", "1000 100000"}});
  EXPECT_EQ(group.Processors(), 2.5);
  const auto memory = group.memory().value_or(ControlGroup::MemoryLimit());
  EXPECT_EQ(memory.limit, 800);
  EXPECT_EQ(memory.available, 150);
}

TEST_F(ControlGroupTest, AVersionOneContainerHasItsGroupAtTheTop) {
  const ControlGroup group = With("5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n",
                                  {{"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                                   {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                                   {"memory/memory.limit_in_bytes", "1000"},
                                   {"memory/memory.usage_in_bytes", "700"},
                                   {"memory/memory.stat", "active_file 1\ntotal_active_file 200"}});
  EXPECT_EQ(group.Processors(), 0.5);
  EXPECT_EQ(group.memory().value_or(ControlGroup::MemoryLimit()).available, 500);
}

TEST_F(ControlGroupTest, NoLimitIsNoLimit) {
  const ControlGroup group = With(
      "1:cpu:/\n0::/\n",
      {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}, {"memory.max", "max"}});
  EXPECT_FALSE(group.Processors());
  EXPECT_FALSE(group.memory());
  EXPECT_FALSE(ControlGroup(scratch.path() + "/nothing").Processors());
}

}  // namespace
}  // namespace resident::server
