// The parsers and their invariants, for both libFuzzer and the seeded property test.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace resident::server {

struct FuzzTarget {
  // Returns whether the input was accepted. Throws std::logic_error if an invariant is broken.
  bool (*check)(const std::string& input);
  std::vector<std::string> seeds;  // Valid inputs to mutate.
};

std::map<std::string, FuzzTarget> FuzzTargets();

}  // namespace resident::server
