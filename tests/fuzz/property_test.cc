#include <gtest/gtest.h>

#include <random>

#include "common/text.h"
#include "tests/fuzz/targets.h"

namespace resident::server {
namespace {

void Mutate(std::string& bytes, std::mt19937& random) {
  const size_t at = random() % bytes.size();
  const size_t length = 1 + (random() % 8);
  switch (random() % 5) {
    case 0:
      bytes[at] = static_cast<char>(random());
      break;
    case 1:
      bytes[at] = static_cast<char>(bytes[at] + (random() % 2 ? 1 : -1));
      break;
    case 2:
      bytes.replace(at, length, length, random() % 2 ? '\xFF' : '\0');
      break;
    case 3:
      bytes.insert(at, bytes.substr(random() % bytes.size(), length));
      break;
    default:
      bytes.erase(at + 1, length);
  }
}

TEST(Parsers, KeepTheirInvariantsForDamagedInput) {
  for (const auto& [name, target] : FuzzTargets()) {
    std::mt19937 random(1);
    for (const std::string& seed : target.seeds) {
      ASSERT_TRUE(target.check(seed)) << name << ": " << Quote(seed);
      int refused = 0;
      for (int round = 0; round < 1500; ++round) {
        std::string bytes = seed;
        for (int changes = 0; changes <= round % 3; ++changes) Mutate(bytes, random);
        ASSERT_NO_THROW(refused += !target.check(bytes)) << name << ": " << Hex(bytes);
      }
      EXPECT_GT(refused, 0) << name;
    }
  }
}

// The vector formats are left out, because a vecs file that is cut after a whole row is valid.
TEST(Parsers, RefuseEveryCutOffFile) {
  const auto targets = FuzzTargets();
  for (const char* name : {"npy", "npz", "safetensors", "gguf"}) {
    for (const std::string& seed : targets.at(name).seeds) {
      for (size_t size = 0; size < seed.size(); ++size) {
        EXPECT_FALSE(targets.at(name).check(seed.substr(0, size))) << name << " of " << size;
      }
    }
  }
}

}  // namespace
}  // namespace resident::server
