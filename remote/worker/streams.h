#pragma once

#include <list>
#include <optional>
#include <set>
#include <vector>

#include "common/fd.h"
#include "common/owned.h"
#include "remote/worker/libraries.h"

namespace resident::remote {

// Streams, and the program's waits. A wait is polled between calls, so that it holds up none of the
// program's other threads.
class Streams {
 public:
  struct Finished {
    uint64_t request;
    CUresult result;
  };

  explicit Streams(const Cuda& cuda) : cuda_(cuda) {}

  CUresult CreateStream(CUstream* stream, unsigned flags, int priority);
  CUresult DestroyStream(CUstream stream);
  CUresult DestroyEvent(CUevent event);

  // Each of these either returns its result, or begins a wait for Defer to take.
  CUresult WaitForStream(CUstream stream);
  CUresult WaitForEvent(CUevent event);
  CUresult WaitForDevice();  // It leaves out the streams that are being captured.

  // Returns whether the last call has begun a wait. If so, Poll gives its result under `request`.
  bool Defer(uint64_t request);

  std::vector<Finished> Poll();

  // Returns when to call Poll again. The pauses lengthen no wait by more than 0.2%.
  Deadline NextPoll() const;

 private:
  struct Wait {
    std::vector<Owned<CUevent>> events;
    CUresult result = CUDA_SUCCESS;
    Deadline start = DeadlineIn({});
    std::optional<uint64_t> request;
  };

  CUresult AddTo(Wait& wait, CUstream stream) const;
  CUresult Begin(Wait wait);
  void Advance(Wait& wait) const;
  bool IsCapturing(CUstream stream) const;

  const Cuda& cuda_;
  std::set<CUstream> streams_ = {CU_STREAM_LEGACY};
  // The streams that the program has destroyed while they had work, which a wait for the device
  // must still include.
  std::set<CUstream> abandoned_;
  std::list<Wait> waits_;
};

}  // namespace resident::remote
