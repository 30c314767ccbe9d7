#include "server/rpc/peer/peer_file.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "common/digest.h"

namespace resident::server {
namespace {

// Ends a read from a node that answers pings but sends no data. A load that has received any bytes
// by then continues.
constexpr std::chrono::seconds kReadTimeout{60};

// One call of Peer.Read, whose bytes are read in order.
class Transfer {
 public:
  Transfer(PeerConnection::Stub stub, const wire::ReadRequest& request,
           const CancellationToken& stop)
      : stub_(std::move(stub)),
        left_(request.size()),
        on_stop_(stop, [this] { context_.TryCancel(); }) {
    context_.set_deadline(std::chrono::system_clock::now() + kReadTimeout);
    replies_ = stub_->Read(&context_, request);
  }

  ~Transfer() {
    if (left_ > 0) context_.TryCancel();
    Finish();
  }

  Status Read(std::span<std::byte> bytes) {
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

class PeerFile final : public File {
 public:
  PeerFile(std::shared_ptr<PeerConnection> peer, const std::string& node, wire::ReadRequest whole,
           CancellationToken stop)
      : File(Cat("node ", node), whole.size()),
        peer_(std::move(peer)),
        whole_(std::move(whole)),
        stop_(std::move(stop)) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    return OpenStream(offset + bytes.size(), Reading::kCached)(offset, bytes);
  }

  // A replica's image has no gaps, so each read begins where the last one ended.
  Stream OpenStream(uint64_t end, Reading /*reading*/) const override {
    return [this, end, transfer = std::unique_ptr<Transfer>()](
               uint64_t offset, std::span<std::byte> bytes) mutable -> Status {
      if (!peer_) return PeerHasLeft();
      std::vector<std::byte> skipped;
      if (!transfer) {
        wire::ReadRequest request = whole_;
        skipped.resize(offset % kBlockSize);  // A peer's reply begins with a whole block.
        request.set_offset(offset - skipped.size());
        request.set_size(end - request.offset());
        transfer = std::make_unique<Transfer>(peer_->DataStub(), request, stop_);
      }
      Status read = transfer->Read(skipped).and_then([&] { return transfer->Read(bytes); });
      if (!read && read.error().Is(kSourceUnavailable)) peer_->Reset();
      return read;
    };
  }

  // The peer opens the origin again for each call of Peer.Read.
  Seeking seeking() const override {
    return whole_.from_origin() ? Seeking::kFromTheStart : Seeking::kRoundTrip;
  }

 private:
  const std::shared_ptr<PeerConnection> peer_;
  const wire::ReadRequest whole_;
  const CancellationToken stop_;
};

}  // namespace

FilePtr OpenPeerFile(std::shared_ptr<PeerConnection> peer, const std::string& node,
                     wire::ReadRequest whole, CancellationToken stop) {
  return std::make_shared<PeerFile>(std::move(peer), node, std::move(whole), std::move(stop));
}

Failure PeerFailure(const grpc::Status& status) {
  const bool is_busy = status.error_details() == kTooManyRequests.name;
  return Fail(is_busy ? kTooManyRequests : kSourceUnavailable,
              status.ok() ? "its reply ended early" : status.error_message());
}

Failure PeerHasLeft() { return Fail(kSourceUnavailable, "it has left the cluster"); }

}  // namespace resident::server
