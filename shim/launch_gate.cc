#include "shim/launch_gate.h"

#include <future>

#include "shim/threads.h"

namespace resident::shim {
namespace {

Status AwaitAll(const std::vector<LaunchGate::Peer>& users) {
  for (const LaunchGate::Peer& user : users) {
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, user.gpu->Enter(user.context));
    RETURN_IF_ERROR(
        user.gpu->driver.Check(user.gpu->driver.cuCtxSynchronize(), "cuCtxSynchronize"));
  }
  return {};
}

}  // namespace

Result<LaunchGate::ExclusiveLock> LaunchGate::Pause(const Gpu& gpu, CUcontext context) {
  ExclusiveLock paused(mutex_);
  RETURN_IF_ERROR(AwaitAll(UsersOf(gpu, context)));
  return paused;
}

// cuCtxSynchronize has no timeout, so it runs on a thread that can be abandoned.
std::optional<LaunchGate::ExclusiveLock> LaunchGate::TryPause(const Gpu& gpu, CUcontext context,
                                                              std::chrono::milliseconds limit) {
  const Deadline deadline = DeadlineIn(limit);
  if (capturing()) return std::nullopt;
  ExclusiveLock paused(mutex_, deadline);
  if (!paused) return std::nullopt;
  std::packaged_task<bool()> wait(
      [users = UsersOf(gpu, context)] { return AwaitAll(users).has_value(); });
  std::future<bool> idle = wait.get_future();
  std::optional<std::thread> waiter = StartThread(std::move(wait));
  if (!waiter) return std::nullopt;
  waiter->detach();
  if (idle.wait_until(deadline) != std::future_status::ready || !idle.get()) return std::nullopt;
  return paused;
}

std::vector<LaunchGate::Peer> LaunchGate::PeersOf(CUcontext owner) const {
  std::vector<Peer> peers = peers_;
  std::erase_if(peers, [&](const Peer& peer) { return peer.owner != owner; });
  return peers;
}

void LaunchGate::RemoveContext(CUcontext context) {
  std::erase_if(peers_,
                [&](const Peer& peer) { return peer.context == context || peer.owner == context; });
  std::erase_if(captures_, [&](const auto& capture) { return capture.second == context; });
  capturing_ = !captures_.empty();
}

void LaunchGate::BeginCapture(CUstream stream, CUcontext context) {
  captures_.emplace(stream, context);
  capturing_ = true;
}

void LaunchGate::EndCapture(CUstream stream) {
  captures_.extract(stream);
  capturing_ = !captures_.empty();
}

std::vector<LaunchGate::Peer> LaunchGate::UsersOf(const Gpu& gpu, CUcontext context) const {
  std::vector<Peer> users = PeersOf(context);
  users.push_back({&gpu, context, context});
  return users;
}

}  // namespace resident::shim
