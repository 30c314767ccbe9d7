// libFuzzer's target. $SUBJECT names the parser, and the last argument is its corpus.
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "common/digest.h"
#include "tests/fuzz/subjects.h"

namespace {

const resident::server::Subject& Chosen() {
  static const auto subject = resident::server::Subjects().at(std::getenv("SUBJECT"));
  return subject;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::string corpus = (*arguments)[*count - 1];
  for (const std::string& seed : Chosen().seeds)
    std::ofstream(corpus + "/" + resident::Fingerprint(seed)) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Chosen().check({data, data + size});
  return 0;
}
