// Files and assertions for the unit tests.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <stdexcept>
#include <string>

#include "common/error.h"

namespace resident {

// A directory for one test.
class Scratch {
 public:
  Scratch() : path_(testing::TempDir() + "XXXXXX") {
    if (!mkdtemp(path_.data())) throw std::runtime_error("mkdtemp");
  }
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

  // Keeps the inode of a file that exists. Returns the path.
  std::string Write(const std::string& name, std::string_view bytes) const {
    std::string file = path_ + "/" + name;
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
  }

 private:
  std::string path_;
};

inline std::string RandomBytes(size_t size, unsigned seed) {
  std::minstd_rand random(seed);
  std::string bytes(size, 0);
  for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
  return bytes;
}

// The value, or the end of the test.
template <typename T>
T Must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().reason + ": " + result.error().message);
  return std::move(result).value();
}

// "OK", or the reason and the message.
template <typename T>
std::string Outcome(const Result<T>& result) {
  return result ? "OK" : result.error().reason + ": " + result.error().message;
}

inline auto FailsWith(const Reason& reason, const std::string& words = "") {
  return testing::AllOf(testing::StartsWith(std::string(reason.name)), testing::HasSubstr(words));
}

}  // namespace resident
