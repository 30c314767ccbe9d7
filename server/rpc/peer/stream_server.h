#pragma once

#include <functional>

#include "resident/peers/v1/peers.pb.h"
#include "server/base/quota.h"
#include "server/base/thread_group.h"
#include "server/rpc/peer/data_stream.h"
#include "server/service/peer_exporter.h"

namespace resident::server {

// Answers the reads on other nodes' data streams, with a thread for each stream. Thread-safe.
class StreamServer {
 public:
  using ReadHandler = std::function<Status(const peers::v1::ReadRequest&, const CancellationToken&,
                                           const PeerExporter::Sink&)>;

  StreamServer(std::shared_ptr<StreamTls> tls, ReadHandler read)
      : tls_(std::move(tls)), read_(std::move(read)) {}
  ~StreamServer() { closing_.Cancel(); }

  // It does not block. It closes the socket if there are too many streams.
  void Serve(Fd socket);

 private:
  Status Converse(Fd socket) const;

  const std::shared_ptr<StreamTls> tls_;
  const ReadHandler read_;
  ConcurrencyLimiter limiter_{1024, "data stream"};
  CancellationSource closing_;
  ThreadGroup threads_;
};

}  // namespace resident::server
