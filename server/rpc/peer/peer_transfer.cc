#include "server/rpc/peer/peer_transfer.h"

#include <algorithm>
#include <cstring>

namespace resident::server {
namespace {

// Ends a read from a node that answers pings but sends no data. A load that has received any bytes
// by then continues.
constexpr std::chrono::seconds kReadTimeout{60};

class GrpcTransfer final : public PeerTransfer {
 public:
  GrpcTransfer(PeerConnection::Stub stub, const wire::ReadRequest& request,
               const CancellationToken& stop)
      : stub_(std::move(stub)),
        left_(request.size()),
        on_stop_(stop, [this] { context_.TryCancel(); }) {
    context_.set_deadline(std::chrono::system_clock::now() + kReadTimeout);
    replies_ = stub_->Read(&context_, request);
  }

  ~GrpcTransfer() override {
    if (left_ > 0) context_.TryCancel();
    Finish();
  }

  Status Read(std::span<std::byte> bytes) override {
    while (!bytes.empty()) {
      if (unread_.empty()) {
        if (!replies_ || !replies_->Read(&reply_)) return PeerFailure(Finish());
        unread_ = reply_.data();
      }
      const size_t size = std::min(bytes.size(), unread_.size());
      std::memcpy(bytes.data(), unread_.data(), size);
      bytes = bytes.subspan(size);
      unread_.remove_prefix(size);
      left_ -= size;
    }
    return {};
  }

 private:
  grpc::Status Finish() {
    if (!replies_) return {};
    while (replies_->Read(&reply_)) continue;
    return std::exchange(replies_, nullptr)->Finish();
  }

  const PeerConnection::Stub stub_;
  uint64_t left_;
  grpc::ClientContext context_;
  std::stop_callback<std::function<void()>> on_stop_;
  std::unique_ptr<grpc::ClientReader<v1::ReadResponse>> replies_;
  v1::ReadResponse reply_;
  std::string_view unread_;
};

Failure FailureOfPeer(std::string_view reason, const std::string& message) {
  return Fail(reason == kTooManyRequests.name ? kTooManyRequests : kSourceUnavailable,
              message.empty() ? "its reply ended early" : message);
}

// A node that sends nothing may be waiting for its origin, or may be frozen.
bool AnswersAHealthCheck(PeerConnection& peer, const CancellationToken& stop) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() +
                       std::chrono::milliseconds(kPeerTimeoutMilliseconds));
  const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
  wire::LocateResponse response;
  return peer.ControlStub()->Locate(&context, {}, &response).ok();
}

class StreamTransfer final : public PeerTransfer {
 public:
  StreamTransfer(std::unique_ptr<DataStream> stream, IdleStreams& idle, uint64_t size,
                 const CancellationToken& stop)
      : stream_(std::move(stream)), idle_(idle), left_(size) {
    on_stop_.emplace(stop, [this] { stream_->Interrupt(); });
  }

  // After the last byte, only the end of the reply keeps the stream from being used again.
  ~StreamTransfer() override {
    const bool is_reusable =
        left_ == 0 && in_frame_ == 0 && stream_->ReadFrameSize() == 0U && stream_->ReadSmallFrame();
    on_stop_.reset();
    if (is_reusable) idle_.Add(std::move(stream_));
  }

  Status Read(std::span<std::byte> bytes) override {
    while (!bytes.empty()) {
      if (in_frame_ == 0) {
        ASSIGN_OR_RETURN(in_frame_, stream_->ReadFrameSize());
        if (in_frame_ == 0) return ReadFailure();
      }
      const size_t size = std::min<size_t>(bytes.size(), in_frame_);
      RETURN_IF_ERROR(stream_->Read(bytes.first(size)));
      bytes = bytes.subspan(size);
      in_frame_ -= size;
      left_ -= size;
    }
    return {};
  }

 private:
  Status ReadFailure() {
    ASSIGN_OR_RETURN(const std::string message, stream_->ReadSmallFrame());
    wire::ReadOutcome outcome;
    std::ignore = outcome.ParseFromString(message);
    return FailureOfPeer(outcome.reason(), outcome.message());
  }

  std::unique_ptr<DataStream> stream_;
  IdleStreams& idle_;
  uint64_t left_;
  uint32_t in_frame_ = 0;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

}  // namespace

std::unique_ptr<DataStream> IdleStreams::Take() {
  constexpr std::chrono::seconds kLongestIdle{2};
  const MutexLock lock(mutex_);
  if (streams_.empty() || Now() > streams_.back().first + kLongestIdle) return nullptr;
  std::unique_ptr<DataStream> stream = std::move(streams_.back().second);
  streams_.pop_back();
  return stream;
}

void IdleStreams::Add(std::unique_ptr<DataStream> stream) {
  const MutexLock lock(mutex_);
  streams_.emplace_back(Now(), std::move(stream));
}

Result<std::unique_ptr<PeerTransfer>> StartStreamTransfer(PeerConnection& peer, IdleStreams& idle,
                                                          const wire::ReadRequest& request,
                                                          const CancellationToken& stop) {
  std::unique_ptr<DataStream> stream = idle.Take();
  if (!stream) {
    ASSIGN_OR_RETURN(stream, DataStream::Connect(peer.address(), *peer.stream_tls(), stop));
  }
  stream->set_on_silence([&peer, stop](Duration silence) {
    return silence < kReadTimeout && AnswersAHealthCheck(peer, stop);
  });
  RETURN_IF_ERROR(stream->WriteFrame(request.SerializeAsString()));
  RETURN_IF_ERROR(stream->Flush());
  return std::make_unique<StreamTransfer>(std::move(stream), idle, request.size(), stop);
}

std::unique_ptr<PeerTransfer> StartGrpcTransfer(PeerConnection& peer,
                                                const wire::ReadRequest& request,
                                                const CancellationToken& stop) {
  return std::make_unique<GrpcTransfer>(peer.DataStub(), request, stop);
}

Failure PeerFailure(const grpc::Status& status) {
  return FailureOfPeer(status.error_details(), status.error_message());
}

}  // namespace resident::server
