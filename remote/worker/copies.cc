#include "remote/worker/copies.h"

#include "shim/offers.h"

namespace resident::remote {

CUresult Copies::PrepareCopies() {
  RETURN_IF_FAILED(cuda_.cuEventCreate(&latest_copied_, CU_EVENT_DISABLE_TIMING));
  Staging::Buffer buffer;
  RETURN_IF_FAILED(staging_.Borrow(1, CU_STREAM_LEGACY, buffer));
  return host_calls_.Enqueue(CU_STREAM_LEGACY, /*repeats=*/false, [] {});
}

CUresult Copies::Offer(CUdeviceptr to, size_t size, uint32_t is_constant, Bytes samples,
                       const Digest& hashes, CUstream stream, OfferAnswer* answer) {
  const shim::PieceSummary summary{size, is_constant != 0, samples, hashes};
  bool accepted = false;
  const CUresult result = resident_shim_offer(to, &summary, stream, &accepted);
  *answer = resident_shim_wants_offers(to) ? OfferAnswer::kSendBytes
                                           : OfferAnswer::kSendBytesAndStopOffering;
  if (accepted) *answer = OfferAnswer::kAccepted;
  return result;
}

CUresult Copies::Upload(const Rows& to, Bytes bytes, CUstream stream) {
  if (!to.is_chunk() || to.size() != bytes.size()) return CUDA_ERROR_INVALID_VALUE;
  RETURN_IF_FAILED(host_calls_.CheckCapture(stream, false));
  // The driver has read pageable memory when it returns, but may wait for a busy stream to do so.
  if (to.is_small() || cuda_.cuStreamQuery(stream) != CUDA_ERROR_NOT_READY) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the rows give the size.
    return CopyToDevice(to, bytes.data(), stream);
  }
  Staging::Buffer buffer;
  RETURN_IF_FAILED(staging_.Borrow(bytes.size(), stream, buffer));
  bytes.copy(buffer.get(), bytes.size());
  RETURN_IF_FAILED(CopyToDevice(to, buffer.get(), stream));
  return host_calls_.Enqueue(stream, /*repeats=*/false, [buffer] {});
}

CUresult Copies::UploadLater(const Rows& to, HostCallId id, CUstream stream) {
  Staging::Buffer buffer;
  RETURN_IF_FAILED(Stage(to, id, stream, buffer));
  const auto fetch = [this, id, buffer, size = to.size()] {
    program_.Ask(id, CUDA_SUCCESS).copy(buffer.get(), size);
  };
  RETURN_IF_FAILED(host_calls_.Enqueue(stream, id.repeats, fetch));
  RETURN_IF_FAILED(CopyToDevice(to, buffer.get(), stream));
  return id.repeats ? CUDA_SUCCESS : host_calls_.Enqueue(stream, /*repeats=*/false, [buffer] {});
}

CUresult Copies::Download(const Rows& from, HostCallId id, CUstream stream) {
  Staging::Buffer buffer;
  RETURN_IF_FAILED(Stage(from, id, stream, buffer));
  RETURN_IF_FAILED(CopyToHost(buffer.get(), from, stream));
  if (id.repeats) {
    return host_calls_.Enqueue(stream, /*repeats=*/true, [this, id, buffer, size = from.size()] {
      program_.Tell(id, {buffer.get(), size});
    });
  }
  const auto download = std::make_shared<StagedDownload>(id, buffer, from.size());
  RETURN_IF_FAILED(cuda_.cuEventRecord(latest_copied_, stream));
  latest_ = download;
  return host_calls_.Enqueue(stream, /*repeats=*/false, [this, download] { SendOnce(*download); });
}

void Copies::Poll() {
  const std::shared_ptr<StagedDownload> download = latest_.lock();
  if (!download || cuda_.cuEventQuery(latest_copied_) != CUDA_SUCCESS) return;
  latest_.reset();
  SendOnce(*download);
}

void Copies::SendOnce(StagedDownload& download) {
  std::call_once(download.sent,
                 [&] { program_.Tell(download.id, {download.buffer.get(), download.size}); });
}

CUresult Copies::CopyRows(const Rows& to, CUdeviceptr from, size_t from_pitch,
                          CUstream stream) const {
  const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = from,
                           .srcPitch = from_pitch,
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = to.address,
                           .dstPitch = to.pitch,
                           .WidthInBytes = to.width,
                           .Height = to.height};
  return cuda_.cuMemcpy2DAsync(&copy, stream);
}

CUresult Copies::Stage(const Rows& rows, HostCallId id, CUstream stream, Staging::Buffer& buffer) {
  if (!rows.is_chunk()) return CUDA_ERROR_INVALID_VALUE;
  RETURN_IF_FAILED(host_calls_.CheckCapture(stream, id.repeats));
  return id.repeats ? staging_.Keep(id, rows.size(), buffer)
                    : staging_.Borrow(rows.size(), stream, buffer);
}

CUresult Copies::CopyToDevice(const Rows& to, const char* from, CUstream stream) const {
  if (to.height == 1) return cuda_.cuMemcpyHtoDAsync(to.address, from, to.width, stream);
  const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_HOST,
                           .srcHost = from,
                           .srcPitch = to.width,
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = to.address,
                           .dstPitch = to.pitch,
                           .WidthInBytes = to.width,
                           .Height = to.height};
  return cuda_.cuMemcpy2DAsync(&copy, stream);
}

CUresult Copies::CopyToHost(char* to, const Rows& from, CUstream stream) const {
  if (from.height == 1) return cuda_.cuMemcpyDtoHAsync(to, from.address, from.width, stream);
  const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = from.address,
                           .srcPitch = from.pitch,
                           .dstMemoryType = CU_MEMORYTYPE_HOST,
                           .dstHost = to,
                           .dstPitch = from.width,
                           .WidthInBytes = from.width,
                           .Height = from.height};
  return cuda_.cuMemcpy2DAsync(&copy, stream);
}

}  // namespace resident::remote
