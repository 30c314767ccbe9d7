#include "server/rpc/peer/peer_file.h"

#include <vector>

#include "common/digest.h"
#include "server/rpc/peer/peer_transfer.h"

namespace resident::server {
namespace {

class PeerFile final : public File {
 public:
  PeerFile(std::shared_ptr<PeerConnection> peer, const Holding& holding, wire::ReadRequest whole,
           CancellationToken stop)
      : File(Cat("node ", holding.node), whole.size()),
        peer_(std::move(peer)),
        has_streams_(holding.streams),
        whole_(std::move(whole)),
        stop_(std::move(stop)) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    return OpenStream(offset + bytes.size(), Reading::kCached)(offset, bytes);
  }

  // A replica's image has no gaps, so each read begins where the last one ended.
  Stream OpenStream(uint64_t end, Reading /*reading*/) const override {
    return [this, end, transfer = std::unique_ptr<PeerTransfer>()](
               uint64_t offset, std::span<std::byte> bytes) mutable -> Status {
      std::vector<std::byte> skipped;
      if (!transfer) {
        wire::ReadRequest request = whole_;
        skipped.resize(offset % kBlockSize);  // A peer's reply begins with a whole block.
        request.set_offset(offset - skipped.size());
        request.set_size(end - request.offset());
        ASSIGN_OR_RETURN(transfer, has_streams_ ? StartStreamTransfer(*peer_, idle_, request, stop_)
                                                : StartGrpcTransfer(*peer_, request, stop_));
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
  const bool has_streams_;
  const wire::ReadRequest whole_;
  const CancellationToken stop_;
  mutable IdleStreams idle_;
};

}  // namespace

FilePtr OpenPeerFile(std::shared_ptr<PeerConnection> peer, const Holding& holding,
                     wire::ReadRequest whole, CancellationToken stop) {
  return std::make_shared<PeerFile>(std::move(peer), holding, std::move(whole), std::move(stop));
}

}  // namespace resident::server
