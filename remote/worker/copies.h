#pragma once

#include <memory>
#include <mutex>

#include "remote/worker/host_calls.h"
#include "remote/worker/staging.h"

namespace resident::remote {

// Copies between the program's memory and the GPU's, in the order of their streams. Rows that cross
// the network must be one chunk.
class Copies {
 public:
  Copies(const Cuda& cuda, Program& program, HostCalls& host_calls, Staging& staging)
      : cuda_(cuda), program_(program), host_calls_(host_calls), staging_(staging) {}

  // Must run before any download. It creates the event that Poll queries, and has the driver pin
  // memory and start its thread, which would otherwise add 1.5 ms to the first download.
  CUresult PrepareCopies();

  // Gives the shim an upload's summary, which is enough if the bytes are resident.
  CUresult Offer(CUdeviceptr to, size_t size, uint32_t is_constant, Bytes samples,
                 const Digest& hashes, CUstream stream, OfferAnswer* answer);

  CUresult Upload(const Rows& to, Bytes bytes, CUstream stream);

  // Asks the program for the bytes when the stream gets there.
  CUresult UploadLater(const Rows& to, HostCallId id, CUstream stream);

  // Sends the program the bytes before the stream goes on. So they arrive before anything that says
  // that the copy is done.
  CUresult Download(const Rows& from, HostCallId id, CUstream stream);

  // Sends the latest download if its bytes are here. A thread that polls sees that sooner than the
  // driver's thread wakes up.
  void Poll();

  // Copies within the GPU.
  CUresult CopyRows(const Rows& to, CUdeviceptr from, size_t from_pitch, CUstream stream) const;

 private:
  // Either Poll or the stream's host function sends it, whichever comes first.
  struct StagedDownload {
    HostCallId id;
    Staging::Buffer buffer;
    size_t size;
    std::once_flag sent;
  };

  void SendOnce(StagedDownload& download);
  CUresult Stage(const Rows& rows, HostCallId id, CUstream stream, Staging::Buffer& buffer);
  CUresult CopyToDevice(const Rows& to, const char* from, CUstream stream) const;
  CUresult CopyToHost(char* to, const Rows& from, CUstream stream) const;

  const Cuda& cuda_;
  Program& program_;
  HostCalls& host_calls_;
  Staging& staging_;
  std::weak_ptr<StagedDownload> latest_;
  CUevent latest_copied_ = nullptr;  // It completes when the bytes of `latest_` are in its buffer.
};

}  // namespace resident::remote
