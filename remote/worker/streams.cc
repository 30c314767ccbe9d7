#include "remote/worker/streams.h"

#include <algorithm>

namespace resident::remote {

CUresult Streams::CreateStream(CUstream* stream, unsigned flags, int priority) {
  const CUresult result = cuda_.cuStreamCreateWithPriority(stream, flags, priority);
  if (result == CUDA_SUCCESS) streams_.insert(*stream);
  return result;
}

CUresult Streams::DestroyStream(CUstream stream) {
  if (stream == CU_STREAM_LEGACY) return CUDA_ERROR_INVALID_HANDLE;
  abandoned_.insert(stream);
  std::erase_if(abandoned_, [&](CUstream each) {
    if (!IsCapturing(each) && cuda_.cuStreamQuery(each) == CUDA_ERROR_NOT_READY) return false;
    cuda_.cuStreamDestroy(each);
    streams_.erase(each);
    return true;
  });
  return CUDA_SUCCESS;
}

CUresult Streams::DestroyEvent(CUevent event) {
  for (Wait& wait : waits_) {
    if (std::erase_if(wait.events, [&](const auto& awaited) { return awaited.get() == event; })) {
      wait.result = CUDA_ERROR_INVALID_HANDLE;
    }
  }
  return cuda_.cuEventDestroy(event);
}

CUresult Streams::WaitForStream(CUstream stream) {
  Wait wait;
  RETURN_IF_FAILED(AddTo(wait, stream));
  return Begin(std::move(wait));
}

CUresult Streams::WaitForEvent(CUevent event) {
  Wait wait;
  wait.events.emplace_back(event, nullptr);
  return Begin(std::move(wait));
}

CUresult Streams::WaitForDevice() {
  Wait wait;
  for (CUstream stream : streams_) {
    if (IsCapturing(stream)) continue;
    RETURN_IF_FAILED(AddTo(wait, stream));
  }
  return Begin(std::move(wait));
}

bool Streams::Defer(uint64_t request) {
  if (waits_.empty() || waits_.back().request) return false;
  waits_.back().request = request;
  return true;
}

std::vector<Streams::Finished> Streams::Poll() {
  std::vector<Finished> finished;
  waits_.remove_if([&](Wait& wait) {
    Advance(wait);
    if (wait.events.empty()) finished.push_back({wait.request.value_or(0), wait.result});
    return wait.events.empty();
  });
  return finished;
}

Deadline Streams::NextPoll() const {
  if (waits_.empty()) return kNoDeadline;
  const std::chrono::nanoseconds longest_pause = std::chrono::milliseconds(1);
  return DeadlineIn(std::min((DeadlineIn({}) - waits_.back().start) / 512, longest_pause));
}

// An event marks the work so far, so that what other threads add later is not waited for. The
// driver prints a kernel's output only in a call that synchronises, even if that returns at once.
CUresult Streams::AddTo(Wait& wait, CUstream stream) const {
  const CUresult state = cuda_.cuStreamQuery(stream);
  if (state != CUDA_ERROR_NOT_READY) return cuda_.cuStreamSynchronize(stream);
  CUevent event = nullptr;
  RETURN_IF_FAILED(cuda_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  wait.events.emplace_back(event, cuda_.cuEventDestroy);
  return cuda_.cuEventRecord(event, stream);
}

CUresult Streams::Begin(Wait wait) {
  Advance(wait);
  if (wait.events.empty()) return wait.result;
  waits_.push_back(std::move(wait));
  return CUDA_ERROR_NOT_READY;
}

void Streams::Advance(Wait& wait) const {
  while (!wait.events.empty()) {
    CUevent event = wait.events.back().get();
    if (cuda_.cuEventQuery(event) == CUDA_ERROR_NOT_READY) return;
    if (const CUresult failed = cuda_.cuEventSynchronize(event)) wait.result = failed;
    wait.events.pop_back();
  }
}

// The legacy stream counts while a blocking stream is captured, since using it would end that
// capture.
bool Streams::IsCapturing(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return cuda_.cuStreamIsCapturing(stream, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace resident::remote
