// Several nodes in one process, which call each other's PeerExporter directly.
#include "server/service/peer_exporter.h"
#include "server/service/service_fixture.h"

namespace resident::server {
namespace {

class ClusterTest : public testing::Test {
 protected:
  // One node, and its way to the others.
  struct Node final : TestNode, Peers {
    PeerAnswers Locate(const PeerQuery& query) override {
      PeerAnswers answers;
      for (Node& other : *cluster) {
        if (&other == this) continue;
        answers.unanswered += other.is_down;
        if (other.is_down) continue;
        Holding& holding = answers.holdings.emplace_back(other.exporter().Locate(query));
        holding.address = holding.node = Cat(&other - cluster->data());
      }
      return answers;
    }

    PeerAnswers Ask(const std::vector<std::string>& /*addresses*/,
                    const PeerQuery& query) override {
      return Locate(query);
    }

    bool Discover() override { return false; }

    Result<Description> Describe(const std::string& /*tenant*/, const Holding& holding,
                                 bool with_digest, const CancellationToken& /*token*/) override {
      return At(holding).exporter().Describe(holding.name, holding.content, with_digest);
    }

    FilePtr Open(const std::string& /*tenant*/, const Holding& holding, uint64_t size,
                 const CancellationToken& /*token*/) override {
      return std::make_shared<NodeFile>(At(holding), holding, size);
    }

    void Report(const std::string& /*tenant*/, const Holding& /*holding*/, uint64_t bytes,
                const Status& /*outcome*/) override {
      received += bytes;
    }

    PeerExporter exporter() { return {*service, {}}; }
    Node& At(const Holding& holding) const { return cluster->at(std::stoi(holding.address)); }

    std::array<Node, 3>* cluster = nullptr;
    std::atomic<bool> is_down = false;
    std::atomic<bool> corrupts = false;
    std::atomic<uint64_t> received = 0;
  };

  // The datasets here are smaller than one read.
  struct NodeFile final : File {
    NodeFile(Node& node, Holding holding, uint64_t size)
        : File("a node", size), node(node), holding(std::move(holding)) {}

    Status Read(uint64_t /*offset*/, std::span<std::byte> into) const override {
      return node.exporter().Read(holding.name, holding.content, {0, size(), !holding.resident},
                                  [&](std::string& bytes) {
                                    bytes[0] ^= node.corrupts.load();
                                    std::memcpy(into.data(), bytes.data(), into.size());
                                    return Status();
                                  });
    }

    Node& node;
    const Holding holding;
  };

  ClusterTest() {
    for (Node& node : nodes) {
      node.cluster = &nodes;
      node.peers = &node;
      node.Restart();
    }
  }

  static std::string Read(Node& node, const std::string& name) {
    const Result<Grant> grant = node.Acquire(name);
    if (!grant) return grant.error().reason;
    const std::string bytes = node.BytesOf(*grant);
    node.leases().Release(grant->id);
    return bytes;
  }

  std::array<Node, 3> nodes;
  Node& a = nodes[0];
  Node& b = nodes[1];
  Node& c = nodes[2];
};

TEST_F(ClusterTest, ACopyFollowsItsOwnersVersionsAndGoesWithTheName) {
  Must(a.Register("m", a.file));
  EXPECT_EQ(Read(b, "m"), "first");
  EXPECT_EQ(b.received, 5);
  Must(a.Register("m", a.scratch.Write("next", "second")));
  EXPECT_EQ(Read(b, "m"), "second");
  Must(Unregister(*a.service, "m"));
  EXPECT_EQ(Read(b, "m"), "DATASET_NOT_FOUND");
  EXPECT_EQ(b.ReplicaCount(), 0);
}

TEST_F(ClusterTest, ACopyOutlastsAnOwnerThatIsDown) {
  a.Write(Must(a.Acquire("p", {.publish = true})), "published");
  EXPECT_EQ(Read(b, "p"), "published");
  a.is_down = true;
  EXPECT_EQ(Read(c, "p"), "published");
  b.is_down = true;
  Must(c.Evict("p"));
  EXPECT_THAT(Outcome(c.Acquire("p")), FailsWith(kSourceUnavailable, "2 nodes did not answer"));
}

TEST_F(ClusterTest, WrongBytesFromANodeAreRefusedAndTheNextSourceIsRead) {
  Must(a.Register("m", a.file));
  a.corrupts = true;
  EXPECT_EQ(Read(b, "m"), "first");
  EXPECT_EQ(b.received, 0);
  std::filesystem::remove(a.file);
  b.corrupts = true;
  EXPECT_THAT(Outcome(c.Acquire("m")), FailsWith(kSourceUnavailable, "differ from the digest"));
}

TEST_F(ClusterTest, NodesThatBuildOneKeyAtOnceBuildItOnceAndAnotherTakesOverFromOneThatLeaves) {
  std::atomic<int> loaders = 0;
  TestNode::InParallel(9, [&](int thread) {
    Node& node = nodes[thread % 3];
    Grant grant = Must(node.Acquire("t", {.key = "k"}));
    if (grant.loader && ++loaders == 1) return node.leases().Release(grant.id);
    EXPECT_EQ(node.BytesOf(grant.loader ? node.Write(grant, "built") : grant), "built");
  });
  EXPECT_EQ(loaders, 2);
}

}  // namespace
}  // namespace resident::server
