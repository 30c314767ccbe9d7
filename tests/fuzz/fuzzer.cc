// libFuzzer's target. $FUZZ_TARGET names the parser, and the last argument is its corpus.
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "common/digest.h"
#include "tests/fuzz/targets.h"

namespace {

const resident::server::FuzzTarget& ChosenTarget() {
  static const auto target = resident::server::FuzzTargets().at(std::getenv("FUZZ_TARGET"));
  return target;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::string corpus = (*arguments)[*count - 1];
  for (const std::string& seed : ChosenTarget().seeds)
    std::ofstream(corpus + "/" + resident::Fingerprint(seed)) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ChosenTarget().check({data, data + size});
  return 0;
}
