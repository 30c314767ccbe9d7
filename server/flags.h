#pragma once

#include <cstdint>
#include <expected>
#include <string>

#include "server/catalog/replicas.h"

namespace resident::server {

// `residentd --help` describes them.
struct Flags {
  std::string socket;
  std::string state_directory;
  std::string backend = "auto";
  Duration idle_timeout = std::chrono::minutes(30);
  Duration context_timeout = std::chrono::seconds(30);
  Duration exit_timeout = kNever;
  uint64_t max_segment_size = UINT64_MAX;
  bool detach = false;
};

// Gives the exit status instead, when it has printed the help or an error.
std::expected<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace resident::server
