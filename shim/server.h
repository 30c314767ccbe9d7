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
struct Nominee {
  std::string name;
  std::string key;  // Empty for a registered dataset.
  bool trusted = false;
  std::string flag;  // The one that nominates it.
};

// A libresident error as a Status. It frees the error.
Status FromLibrary(resident_error* error);

// The server, through libresident's public API. Not thread-safe, but for `Named`.
class Server {
 public:
  // Connects, and looks up the datasets that the settings name.
  Server(const Settings& settings, Report& report);

  // Those of that size.
  std::vector<Nominee> Named(uint64_t size) const;

  // The dataset is unmapped, and may have the loader role. A wait ends when the load stalls.
  Result<Owned<resident_dataset*>> Acquire(const Gpu& gpu, const Nominee& nominee, bool may_wait);

  // A dataset stays resident for later processes after this one has freed it. But one that loads
  // buffer after buffer would fill the GPU, so it evicts what it has discarded before each load.
  // What other processes read stays.
  void Discard(const std::string& name) { discarded_.insert(name); }
  void EvictDiscarded();

  // After an allocation has failed: has room made, and tries again. Another process may take the
  // room first, so it does that a few times. `attempt` returns false while memory is short.
  void RetryWithRoom(const Gpu& gpu, uint64_t size, const std::function<bool()>& attempt);

 private:
  struct Registered {
    Nominee nominee;
    uint64_t size;
  };

  Status Connect();

  // Makes a call of the library that needs the client.
  Status Call(const std::function<resident_error*()>& call);
  Result<uint64_t> SizeOf(const std::string& name);

  const resident_call_options call_options_;
  resident_client* client_ = nullptr;  // For the life of the process.
  Status hung_;
  Status down_;
  std::vector<Registered> registered_;
  std::set<std::string> discarded_;
};

}  // namespace resident::shim
