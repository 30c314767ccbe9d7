#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "common/gpu.h"

namespace resident::shim {

// Pauses the program's GPU work while the memory behind an address is remapped. Only `LockShared`
// and `capturing` are thread-safe.
class LaunchGate {
 public:
  using SharedLock = std::shared_lock<std::shared_timed_mutex>;
  using ExclusiveLock = std::unique_lock<std::shared_timed_mutex>;

  // Returns the lock to hold during a driver call that may use shared allocations.
  SharedLock LockShared() { return SharedLock(mutex_); }

  // Blocks new driver calls that may use shared allocations until the result is destroyed. Waits
  // for the work of every context that can reach the memory of `context`.
  Result<ExclusiveLock> Pause(const Gpu& gpu, CUcontext context);

  // Pauses like Pause, for callers that can do without. Returns nullopt instead of waiting longer
  // than `limit` or invalidating a graph capture.
  std::optional<ExclusiveLock> TryPause(const Gpu& gpu, CUcontext context,
                                        std::chrono::milliseconds limit);

  // A context with peer access to another. The driver extends peer access to cuMemAlloc memory
  // automatically, but not to mapped memory.
  struct Peer {
    const Gpu* gpu;
    CUcontext context;
    CUcontext owner;  // The context whose memory the peer may use.
  };
  void AddPeer(const Peer& peer) { peers_.push_back(peer); }
  std::vector<Peer> PeersOf(CUcontext owner) const;
  void RemoveContext(CUcontext context);

  // Whether any stream is being captured. Synchronizing the device is not allowed during a capture.
  bool capturing() const { return capturing_; }
  void BeginCapture(CUstream stream, CUcontext context);
  void EndCapture(CUstream stream);

 private:
  std::vector<Peer> UsersOf(const Gpu& gpu, CUcontext context) const;

  std::shared_timed_mutex mutex_;
  std::vector<Peer> peers_;
  // A multimap, because all per-thread default streams have the same handle.
  std::multimap<CUstream, CUcontext> captures_;
  std::atomic<bool> capturing_ = false;
};

}  // namespace resident::shim
