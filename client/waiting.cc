#include "client/waiting.h"

#include <poll.h>

#include <thread>

namespace resident::client {
namespace {

constexpr std::chrono::milliseconds kInterval{100};

constinit thread_local Ticker* current = nullptr;

}  // namespace

Ticker::Ticker(std::function<Status()> tick)
    : tick_(std::move(tick)), outer_(std::exchange(current, this)) {}

Ticker::~Ticker() { current = outer_; }

Status Ticker::AwaitReply(int socket, Deadline deadline) {
  Ticker* ticker = current;
  while (ticker && ticker->tick_ && DeadlineIn(kInterval) < deadline) {
    Status arrived = Await(socket, POLLIN, DeadlineIn(kInterval));
    if (arrived || !arrived.error().Is(kDeadlineExceeded)) return arrived;
    RETURN_IF_ERROR(ticker->Tick());
  }
  return Await(socket, POLLIN, deadline);
}

Status Ticker::Pause(std::chrono::milliseconds time) {
  std::this_thread::sleep_for(time);
  return current && current->tick_ && current->due_ <= DeadlineIn({}) ? current->Tick() : Status();
}

Status Ticker::Tick() {
  due_ = DeadlineIn(kInterval);
  const Ticker no_nested_ticks(nullptr);
  return tick_();
}

}  // namespace resident::client
