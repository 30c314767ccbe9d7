#pragma once

#include <cstdint>
#include <expected>
#include <string>
#include <vector>

#include "server/base/clock.h"
#include "server/telemetry/log.h"

namespace resident::server {

// The command line. `residentd --help` describes each flag.
struct Flags {
  std::string socket;
  unsigned socket_mode = 0600;
  std::string state_directory;
  std::string config;
  bool check = false;
  std::string backend = "auto";
  std::vector<std::string> budgets;
  std::string host_cache = "auto";
  uint64_t disk_cache = 0;
  Duration idle_timeout = std::chrono::minutes(30);
  Duration context_timeout = std::chrono::seconds(30);
  Duration exit_timeout = kNever;
  Duration return_timeout = std::chrono::seconds(1);
  uint64_t max_segment_size = UINT64_MAX;
  std::string metrics_address;
  std::string node_name;
  std::string pod_ip;
  bool controller = false;
  LogFormat log_format = LogFormat::kText;
  bool detach = false;
  bool self_started = false;
};

// Returns the process's exit status instead of the flags if it has printed the help or an error.
std::expected<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace resident::server
