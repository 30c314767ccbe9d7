#include "server/rpc/grpc/streams.h"

#include <atomic>
#include <memory>

#include "server/base/mutex.h"
#include "server/model/names.h"
#include "server/rpc/messages.h"

namespace resident::server {
namespace {

template <typename Response>
class RefusedCall final : public grpc::ServerWriteReactor<Response> {
 public:
  RefusedCall(grpc::CallbackServerContext& context, const Error& error) {
    this->Finish(ToGrpc(context, Failure(error)));
  }

  void OnDone() override { delete this; }
};

class HoldCall final : public grpc::ServerWriteReactor<v1::HoldResponse> {
 public:
  static HoldCall* Start(grpc::CallbackServerContext& context, ConcurrencyLimiter::Permit permit,
                         LeaseTable& leases, const LeaseId& lease) {
    auto call = std::make_shared<HoldCall>();
    call->self_ = call;
    call->permit_ = std::move(permit);
    call->lifeline_ = leases.OpenLifeline(lease.tenant, [weak = std::weak_ptr(call)] {
      if (const auto alive = weak.lock()) alive->End();
    });
    if (const Status tied = leases.Tie(lease, call->lifeline_.get())) {
      call->StartWrite(&call->response_);
    } else {
      call->ended_ = true;
      call->Finish(ToGrpc(context, tied));
    }
    return call.get();
  }

  void OnWriteDone(bool /*ok*/) override { CountDown(); }
  void OnCancel() override { End(); }
  void OnDone() override { const auto last = std::move(self_); }

 private:
  void End() {
    if (!ended_.exchange(true)) CountDown();
  }

  // The call finishes when its response is written and it has ended, in either order.
  void CountDown() {
    if (--steps_left_ == 0) Finish(grpc::Status::OK);
  }

  const v1::HoldResponse response_;
  std::atomic<bool> ended_ = false;
  std::atomic<int> steps_left_ = 2;
  ConcurrencyLimiter::Permit permit_;
  Lifeline lifeline_;
  std::shared_ptr<HoldCall> self_;
};

class WatchCall final : public grpc::ServerWriteReactor<v1::WatchResponse> {
 public:
  static WatchCall* Start(ConcurrencyLimiter::Permit permit, TenantService& service,
                          const std::string& name) {
    auto call = std::make_shared<WatchCall>(service, name);
    call->self_ = call;
    call->permit_ = std::move(permit);
    call->subscriptions_ = service.Watch(name, [weak = std::weak_ptr(call)] {
      if (const auto alive = weak.lock()) alive->OnChange();
    });
    call->OnChange();
    return call.get();
  }

  WatchCall(const TenantService& service, std::string name)
      : service_(service), name_(std::move(name)) {}

  void OnWriteDone(bool ok) override {
    if (!ok) cancelled_ = true;
    WriteNextVersion();
  }

  void OnCancel() override {
    cancelled_ = true;
    OnChange();
  }

  void OnDone() override {
    subscriptions_.clear();
    const auto last = std::move(self_);
  }

 private:
  void OnChange() {
    {
      const MutexLock lock(mutex_);
      changed_ = true;
      if (std::exchange(busy_, true)) return;
    }
    WriteNextVersion();
  }

  // Finishes the call, starts a write, or clears `busy_`. It runs only while `busy_` is set, and so
  // on one thread at a time.
  void WriteNextVersion() {
    while (!cancelled_) {
      {
        const MutexLock lock(mutex_);
        busy_ = std::exchange(changed_, false);
        if (!busy_) return;
      }
      const auto dataset = service_.Find(name_).value_or(nullptr);
      const uint64_t version = dataset ? dataset->version->number : 0;
      if (std::exchange(sent_version_, version) == version) continue;
      response_.Clear();
      if (dataset) *response_.mutable_dataset() = ToMessage(*dataset, service_);
      return StartWrite(&response_);
    }
    Finish(grpc::Status::CANCELLED);
  }

  const TenantService& service_;
  const std::string name_;
  Mutex mutex_;
  bool changed_ GUARDED_BY(mutex_) = false;
  bool busy_ GUARDED_BY(mutex_) = false;  // A write is being prepared or sent, or the call is over.
  std::atomic<bool> cancelled_ = false;
  uint64_t sent_version_ = UINT64_MAX;
  v1::WatchResponse response_;
  ConcurrencyLimiter::Permit permit_;
  std::vector<NameWatchers::Subscription> subscriptions_;
  std::shared_ptr<WatchCall> self_;
};

}  // namespace

grpc::Status ToGrpc(grpc::ServerContextBase& context, const Status& status) {
  if (status) return grpc::Status::OK;
  const auto& [code, reason, message] = status.error();
  context.AddTrailingMetadata(kReasonTrailer, reason);
  return {static_cast<grpc::StatusCode>(code), Printable(message, kMaxErrorSize)};
}

grpc::ServerWriteReactor<v1::HoldResponse>* StartHold(grpc::CallbackServerContext& context,
                                                      ConcurrencyLimiter& limiter,
                                                      LeaseTable& leases, const LeaseId& lease) {
  Result<ConcurrencyLimiter::Permit> permit = limiter.Enter();
  if (!permit) return new RefusedCall<v1::HoldResponse>(context, permit.error());
  return HoldCall::Start(context, *std::move(permit), leases, lease);
}

grpc::ServerWriteReactor<v1::WatchResponse>* StartWatch(grpc::CallbackServerContext& context,
                                                        ConcurrencyLimiter& limiter,
                                                        TenantService& service,
                                                        const std::string& name) {
  Result<ConcurrencyLimiter::Permit> permit =
      CheckName(name).and_then([&] { return limiter.Enter(); });
  if (!permit) return new RefusedCall<v1::WatchResponse>(context, permit.error());
  return WatchCall::Start(*std::move(permit), service, name);
}

}  // namespace resident::server
