#pragma once

#include <grpcpp/server_context.h>

#include <list>
#include <thread>

#include "common/owned.h"
#include "server/base/mutex.h"

namespace resident::server {

// Turns the end of a synchronous gRPC call into a cancelled token. gRPC gives such a call no event
// for that, so one thread polls all the calls in progress, and sleeps while there are none.
// Thread-safe.
class CancellationWatcher {
 public:
  // The result must be destroyed before the call's handler returns.
  Owned<CancellationToken> Watch(const grpc::ServerContext& context) {
    const MutexLock lock(mutex_);
    const auto call = calls_.emplace(calls_.end(), &context);
    added_.NotifyOne();
    return {call->source.token(), [this, call](const CancellationToken&) {
              const MutexLock leaving(mutex_);
              calls_.erase(call);
            }};
  }

 private:
  struct Call {
    const grpc::ServerContext* context;
    CancellationSource source;
  };

  void Run(const CancellationToken& stop) {
    while (SleepFor(std::chrono::milliseconds(100), stop)) {
      for (const CancellationSource& source : FindEnded(stop)) source.Cancel();
    }
  }

  // Waits until there is any call, and returns the sources of the calls that have ended.
  std::list<CancellationSource> FindEnded(const CancellationToken& stop) {
    const MutexLock lock(mutex_);
    while (calls_.empty() && added_.Wait(mutex_, stop)) continue;
    std::list<CancellationSource> ended;
    for (const Call& call : calls_) {
      if (call.context->IsCancelled()) ended.push_back(call.source);
    }
    return ended;
  }

  Mutex mutex_;
  CondVar added_;
  std::list<Call> calls_ GUARDED_BY(mutex_);
  std::jthread thread_{[this](const CancellationToken& stop) { Run(stop); }};
};

}  // namespace resident::server
