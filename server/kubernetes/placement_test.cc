#include "server/kubernetes/placement.h"

#include <set>

namespace resident::server::kubernetes {
namespace {

class PlacementTest : public testing::Test {
 protected:
  void AddNodes(size_t count) {
    while (nodes.size() < count) nodes[Cat("n", nodes.size())];
  }

  std::vector<RunningServer> Servers() const {
    std::vector<RunningServer> servers;
    servers.reserve(nodes.size());
    for (const auto& [name, node] : nodes)
      servers.push_back({name, name + ":1", std::make_shared<Node>(node)});
    return servers;
  }

  std::set<std::string> UpTo(Rank rank) const {
    std::set<std::string> names;
    for (const auto& [name, node] : nodes) {
      if (record.RankOf(name) <= rank) names.insert(name);
    }
    return names;
  }

  void Hold(const std::string& name, const std::string& content = "current") {
    nodes.at(name).labels[Cat(kHoldsPrefix, record.label)] = content;
  }

  Record record{.label = "label",
                .name = "model",
                .content = "current",
                .declared = {.revision = "1"},
                .loaded_revision = "1"};
  std::map<std::string, Node> nodes;
};

// Every server gets every write, so the writes must not follow the nodes one by one.
TEST_F(PlacementTest, ARecordChangesOnlyAFewTimesWhileItsDataSpreadsNodeByNode) {
  AddNodes(200);
  int writes = 0;
  for (std::set<std::string> loaded; loaded.size() < nodes.size();) {
    const Record before = record;
    UpdateHolders(record, Servers(), /*may_remove=*/true);
    EXPECT_EQ(PlaceDataset(record, std::nullopt, Servers()).ready_nodes, loaded.size());
    writes += record != before;

    const std::set<std::string> admitted = UpTo(record.declared.admitted);
    ASSERT_LT(admitted.size(), 8 * (loaded.size() + 1));
    const auto next = std::ranges::find_if(admitted, [&](auto& n) { return !loaded.contains(n); });
    ASSERT_NE(next, admitted.end());
    loaded.insert(*next);
    Hold(*next);
  }
  EXPECT_LE(writes, 12);
  EXPECT_EQ(record.holders.size(), Record::kMaxHolders);
  EXPECT_EQ(PlaceDataset(record, std::nullopt, Servers()).reason, "Ready");
}

TEST_F(PlacementTest, AnotherNodeTakesThePlaceOfOneThatFailsOrLeaves) {
  AddNodes(10);
  PlaceDataset(record, 3, Servers());
  const std::set<std::string> first = UpTo(record.declared.selected);
  ASSERT_EQ(first.size(), 3);

  const std::string failed = *first.begin();
  nodes.at(failed).labels[Cat(kFailedPrefix, record.label)] = "true";
  record.failure = {failed, "OUT_OF_MEMORY", "it is full"};
  nodes.erase(*first.rbegin());
  EXPECT_EQ(PlaceDataset(record, 3, Servers()).reason, "OutOfMemory");
  const std::set<std::string> second = UpTo(record.declared.selected);
  EXPECT_EQ(second.size(), 4);
  EXPECT_TRUE(second.contains(*std::next(first.begin())));

  for (const std::string& name : second) Hold(name);
  const DatasetStatus status = PlaceDataset(record, 3, Servers());
  EXPECT_EQ(std::pair(status.reason, status.ready_nodes), std::pair(std::string("Ready"), 3UZ));
}

TEST_F(PlacementTest, OnlyADatasetThatIsOnAllNodesCountsTheCordonedOnes) {
  AddNodes(10);
  for (auto& [name, node] : nodes) node.is_cordoned = name != "n7";
  PlaceDataset(record, 1, Servers());
  EXPECT_EQ(record.declared.selected, record.RankOf("n7"));
  EXPECT_FALSE(record.declared.Considers(nodes.at("n0")));
  EXPECT_EQ(PlaceDataset(record, std::nullopt, Servers()).desired_nodes, 10);
}

TEST_F(PlacementTest, ANodeWithAnOlderVersionIsNeitherReadyNorAHolder) {
  AddNodes(2);
  Hold("n0", "older");
  Hold("n1");
  record.holders = {"n0:1"};
  UpdateHolders(record, Servers(), /*may_remove=*/false);
  EXPECT_THAT(record.holders, testing::ElementsAre("n0:1", "n1:1"));
  UpdateHolders(record, Servers(), /*may_remove=*/true);
  EXPECT_THAT(record.holders, testing::ElementsAre("n1:1"));
  EXPECT_EQ(PlaceDataset(record, std::nullopt, Servers()).ready_nodes, 1);
}

}  // namespace
}  // namespace resident::server::kubernetes
