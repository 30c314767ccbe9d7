#include <gtest/gtest.h>

#include <random>

#include "common/text.h"
#include "tests/fuzz/subjects.h"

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

TEST(Parsers, KeepTheirPromisesForDamagedInput) {
  for (const auto& [name, subject] : Subjects()) {
    std::mt19937 random(1);
    for (const std::string& seed : subject.seeds) {
      ASSERT_TRUE(subject.check(seed)) << name << ": " << Quote(seed);
      int refused = 0;
      for (int round = 0; round < 1500; ++round) {
        std::string bytes = seed;
        for (int changes = 0; changes <= round % 3; ++changes) Mutate(bytes, random);
        ASSERT_NO_THROW(refused += !subject.check(bytes)) << name << ": " << Hex(bytes);
      }
      EXPECT_GT(refused, 0) << name;
    }
  }
}

// A vecs file that ends after a whole row is one with fewer rows.
TEST(Parsers, RefuseEveryCutOffFile) {
  const auto subjects = Subjects();
  for (const char* name : {"npy", "npz", "safetensors", "gguf"}) {
    for (const std::string& seed : subjects.at(name).seeds) {
      for (size_t size = 0; size < seed.size(); ++size) {
        EXPECT_FALSE(subjects.at(name).check(seed.substr(0, size))) << name << " of " << size;
      }
    }
  }
}

}  // namespace
}  // namespace resident::server
