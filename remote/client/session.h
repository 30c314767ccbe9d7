#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "remote/client/address_ranges.h"
#include "remote/client/connection.h"

namespace resident::remote::client {

// One worker, with what this process knows about it. That knowledge answers many calls, and lets
// others go without a reply.
struct Session {
  std::unique_lock<std::mutex> Lock() { return std::unique_lock(mutex); }

  // Notes that a call which gave the stream work has been sent.
  void MarkBusy(CUstream stream) {
    const std::unique_lock lock = Lock();
    busy_streams[stream] = ++work_count;
  }

  bool IsIdle() {
    const std::unique_lock lock = Lock();
    return busy_streams.empty();
  }

  Connection connection;
  DeviceDescription device{};
  std::atomic<bool> has_preloaded = false;

  // It is held from sending work until its stream is marked busy, and from finding all streams idle
  // until sending a call that relies on that. It comes before `mutex`.
  std::mutex work_mutex;

  // It guards the rest, and is never held during a call to the node.
  std::mutex mutex;
  std::unordered_set<uint64_t> handles;
  std::unordered_set<size_t> good_shapes;  // The hashes of the shapes of calls that have succeeded.
  std::unordered_map<std::string, std::string> cached_outputs;
  // The streams that may still have work other than small uploads, each with the last `work_count`
  // that it caused.
  std::map<CUstream, uint64_t> busy_streams;
  uint64_t work_count = 0;
  std::set<CUstream> captures;  // The streams on which a capture has begun.
  uint64_t capture_count = 0;
  AddressRanges device_memory;
  AddressRanges pinned_memory;
  std::unordered_map<CUfunction, std::vector<Parameter>> parameters;
  std::map<cublasHandle_t, CUstream> blas_streams;
};

// Returns the current session, which the first call opens. If that fails, so has its connection.
// Sessions are never destroyed, since another thread may still use one that has ended.
Session& TheSession();

bool IsCurrent(const Session* session);

// Waits for the device, and ends the current session if there is one. The next call opens another.
void EndSession();

// Whether this process was forked after its parent had used the GPU. It then cannot use it.
bool IsForkedChild();

}  // namespace resident::remote::client
