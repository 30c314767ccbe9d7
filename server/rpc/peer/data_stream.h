// The connections on which nodes send datasets' bytes without gRPC. peers.proto gives the protocol.
#pragma once

#include <openssl/ssl.h>

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "common/fd.h"
#include "common/owned.h"
#include "server/base/mutex.h"
#include "server/config/cluster.h"

namespace resident::server {

inline constexpr char kDataStreamMark = 'R';

// The cluster's mutual TLS, as in PeerCredentials, for both ends of a data stream. Thread-safe.
class StreamTls {
 public:
  explicit StreamTls(ClusterDeclaration cluster) : cluster_(std::move(cluster)) {}

  // It reads the certificates again every few seconds, and keeps the last ones that it could use.
  Result<Owned<SSL*>> NewSession();

 private:
  const ClusterDeclaration cluster_;
  Mutex mutex_;
  std::shared_ptr<SSL_CTX> context_ GUARDED_BY(mutex_);
  Time next_read_ GUARDED_BY(mutex_);
};

// One end of a data stream. Its calls block, and fail with SOURCE_UNAVAILABLE. Not thread-safe,
// except for Interrupt.
class DataStream {
 public:
  // Called when the other end has been silent for a while, with the time so far. The wait goes on
  // if it returns true.
  using SilenceHandler = std::function<bool(Duration)>;

  DataStream(Fd socket, Owned<SSL*> session);

  // `address` is a numeric HOST:PORT.
  static Result<std::unique_ptr<DataStream>> Connect(const std::string& address, StreamTls& tls,
                                                     const CancellationToken& stop);

  // The other end's part of Connect, for a socket whose mark has been read.
  Status Accept();

  void set_on_silence(SilenceHandler handler) { on_silence_ = std::move(handler); }

  // A frame may stay in a buffer until Flush.
  Status WriteFrame(std::string_view bytes);
  Status Flush();

  Result<uint32_t> ReadFrameSize();
  Status Read(std::span<std::byte> bytes);

  // For a frame that holds a message.
  Result<std::string> ReadSmallFrame();

  // Makes the call in progress fail, and all later ones.
  void Interrupt() const;

 private:
  Status Write(std::string_view bytes);
  Status Retry(const std::function<int()>& call);
  Status AwaitSocket(short events) const;

  const Fd socket_;
  const Owned<SSL*> session_;
  SilenceHandler on_silence_;
};

}  // namespace resident::server
