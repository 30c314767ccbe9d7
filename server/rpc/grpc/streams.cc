#include "server/rpc/grpc/streams.h"

#include <atomic>
#include <memory>
#include <mutex>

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
  static HoldCall* Start(grpc::CallbackServerContext& context, ConcurrencyLimiter::Permit pass,
                         LeaseTable& leases, const LeaseId& lease) {
    auto call = std::make_shared<HoldCall>();
    call->self_ = call;
    call->permit_ = std::move(pass);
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

  void OnWriteDone(bool /*ok*/) override { Step(); }
  void OnCancel() override { End(); }
  void OnDone() override { const auto last = std::move(self_); }

 private:
  void End() {
    if (!ended_.exchange(true)) Step();
  }

  // The call finishes when its response is written and it has ended, in either order.
  void Step() {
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
  static WatchCall* Start(ConcurrencyLimiter::Permit pass, TenantService& service,
                          const std::string& name) {
    auto call = std::make_shared<WatchCall>(service, name);
    call->self_ = call;
    call->permit_ = std::move(pass);
    call->subscriptions_ = service.Watch(name, [weak = std::weak_ptr(call)] {
      if (const auto alive = weak.lock()) alive->Advance(std::unique_lock(alive->mutex_));
    });
    call->Advance(std::unique_lock(call->mutex_));
    return call.get();
  }

  WatchCall(const TenantService& service, std::string name)
      : service_(service), name_(std::move(name)) {}

  void OnWriteDone(bool ok) override {
    std::unique_lock lock(mutex_);
    busy_ = false;
    cancelled_ |= !ok;
    Advance(std::move(lock));
  }

  void OnCancel() override {
    std::unique_lock lock(mutex_);
    cancelled_ = true;
    Advance(std::move(lock));
  }

  void OnDone() override {
    subscriptions_.clear();
    const auto last = std::move(self_);
  }

 private:
  void Advance(std::unique_lock<std::mutex> lock) {
    if (busy_) return;
    const auto dataset = service_.Find(name_).value_or(nullptr);
    const uint64_t version = dataset ? dataset->version->number : 0;
    const bool finish = cancelled_;
    if (std::exchange(told_, version) == version && !finish) return;
    busy_ = true;
    lock.unlock();
    if (finish) return Finish(grpc::Status::CANCELLED);
    response_.Clear();
    if (dataset) *response_.mutable_dataset() = ToMessage(*dataset, service_);
    StartWrite(&response_);
  }

  const TenantService& service_;
  const std::string name_;
  std::mutex mutex_;
  bool busy_ = false;  // It is writing, or has finished.
  bool cancelled_ = false;
  uint64_t told_ = UINT64_MAX;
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
  Result<ConcurrencyLimiter::Permit> pass = limiter.Enter();
  if (!pass) return new RefusedCall<v1::HoldResponse>(context, pass.error());
  return HoldCall::Start(context, *std::move(pass), leases, lease);
}

grpc::ServerWriteReactor<v1::WatchResponse>* StartWatch(grpc::CallbackServerContext& context,
                                                        ConcurrencyLimiter& limiter,
                                                        TenantService& service,
                                                        const std::string& name) {
  Result<ConcurrencyLimiter::Permit> pass =
      CheckName(name).and_then([&] { return limiter.Enter(); });
  if (!pass) return new RefusedCall<v1::WatchResponse>(context, pass.error());
  return WatchCall::Start(*std::move(pass), service, name);
}

}  // namespace resident::server
