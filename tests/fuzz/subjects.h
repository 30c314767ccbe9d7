// The parsers, and what must hold of them for any input. libFuzzer and the seeded test share this.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace resident::server {

struct Subject {
  // It returns whether the input was accepted, and throws std::logic_error if a promise is broken.
  bool (*check)(const std::string& input);
  std::vector<std::string> seeds;  // All are accepted.
};

std::map<std::string, Subject> Subjects();

}  // namespace resident::server
