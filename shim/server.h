#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "common/gpu.h"
#include "resident.h"
#include "shim/report.h"
#include "shim/settings.h"

namespace resident::shim {

// A dataset that may hold an allocation's bytes.
struct Candidate {
  std::string name;
  std::string key;  // Empty for a registered dataset.
  bool trusted = false;
  std::string flag;  // The flag that made the dataset a candidate.
};

// Converts a libresident error to a Status, and frees the error.
Status FromLibrary(resident_error* error);

// The shim's connection to the server, through libresident's public API. Only `Named` is
// thread-safe.
class Server {
 public:
  // Connects, and looks up the datasets that the settings name.
  Server(const Settings& settings, Report& report);

  // Returns the datasets that the settings name and that have `size` bytes.
  std::vector<Candidate> Named(uint64_t size) const;

  // Acquires the candidate without mapping it, possibly in the loader role. Stops waiting if
  // another process's load stalls.
  Result<Owned<resident_dataset*>> Acquire(const Gpu& gpu, const Candidate& candidate,
                                           bool may_wait);

  // Marks a dataset that this process has freed, for EvictDiscarded. Until then the dataset stays
  // resident for later processes.
  void Discard(const std::string& name) { discarded_.insert(name); }

  // Evicts the discarded datasets that no other process is reading. It is called before each load,
  // because a program that loads buffer after buffer would otherwise fill the GPU.
  void EvictDiscarded();

  // Asks the server to free `size` bytes after a failed allocation, and then calls `attempt`, which
  // returns false if memory is still short. Tries a few times, because another process may take the
  // memory first.
  void RetryAfterReclaim(const Gpu& gpu, uint64_t size, const std::function<bool()>& attempt);

 private:
  struct Registered {
    Candidate candidate;
    uint64_t size;
  };

  Status Connect();

  // Runs a libresident call that needs `client_` to be connected.
  Status Call(const std::function<resident_error*()>& call);
  Result<uint64_t> SizeOf(const std::string& name);

  const resident_call_options call_options_;
  resident_client* client_ = nullptr;  // Never disconnected.
  Status hung_;
  Status down_;
  std::vector<Registered> registered_;
  std::set<std::string> discarded_;
};

}  // namespace resident::shim
