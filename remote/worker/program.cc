#include "remote/worker/program.h"

#include <unistd.h>

namespace resident::remote {

std::optional<Program::Call> Program::Next(Deadline deadline) {
  Monitor::Lock lock = monitor_.Enter();
  if (!monitor_.Await(lock, [&] { return !calls_.empty(); }, deadline)) return std::nullopt;
  Call call = std::move(calls_.front());
  calls_.pop_front();
  taken_ += sizeof(Header) + call.payload.size();
  if (taken_ - reported_ >= kWindow / 8) {
    reported_ = taken_;
    link_.Send(Notice::kProgress, 0, Encode(taken_), Link::When::kSoon);
  }
  return call;
}

void Program::Send(Notice notice, uint64_t request, Bytes payload) {
  link_.Send(notice, request, payload, Link::When::kNow);
}

void Program::Tell(HostCallId id, Bytes bytes) {
  link_.AwaitUnsent(2 * kChunkSize);
  const auto size = static_cast<uint32_t>(bytes.size());
  link_.Send(Notice::kHostCall, 0, Encode(id.number, uint64_t{0}, CUDA_SUCCESS, size),
             Link::When::kSoon, bytes);
}

std::string Program::Ask(HostCallId id, CUresult status) {
  Monitor::Lock lock = monitor_.Enter();
  const uint64_t token = ++last_token_;
  const std::optional<std::string>& answer = answers_[token];
  link_.Send(Notice::kHostCall, 0, Encode(id.number, token, status, Bytes()), Link::When::kSoon);
  monitor_.Await(lock, [&] { return answer.has_value(); });
  return std::move(answers_.extract(token).mapped()).value_or("");
}

bool Program::OnFrame(const Frame& frame) {
  Call call{static_cast<Op>(frame.header.kind), frame.header.request, std::string(frame.payload)};
  const Monitor::Lock lock = monitor_.Enter();
  if (call.op == Op::kHostCallDone) {
    const auto asked = answers_.find(call.request);
    if (asked == answers_.end()) return false;
    asked->second = std::move(call.payload);
  } else {
    if (received_ - taken_ >= 2 * kWindow + kMaxPayload) return false;
    received_ += sizeof(Header) + call.payload.size();
    calls_.push_back(std::move(call));
  }
  monitor_.Notify();
  return true;
}

bool Program::OnSecond() {
  const Monitor::Lock lock = monitor_.Enter();
  link_.Send(Notice::kProgress, 0, Encode(taken_), Link::When::kSoon);
  return true;
}

// The driver and the server free what the process held.
void Program::OnEnd() { _exit(0); }

}  // namespace resident::remote
