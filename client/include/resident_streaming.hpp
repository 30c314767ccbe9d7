// Move-only wrappers for resident_streaming.h, which documents the behaviour. Requires C++17.
//
//   resident::EarlyDataset model(resident::Client(), "/data/model.safetensors");
//   FirstLayer<<<blocks, threads, 0, stream>>>(model.Await("layer.0", stream).data, ...);
//   cudaStreamSynchronize(stream);
//   model.Check();
#ifndef RESIDENT_STREAMING_HPP_
#define RESIDENT_STREAMING_HPP_

#include <string>
#include <type_traits>

#include "resident.hpp"
#include "resident_streaming.h"

namespace resident {

// The base class of EarlyDataset and PagedDataset.
class StreamingDataset : public Dataset {
 public:
  const resident_feed& feed() const { return *resident_get_feed(handle()); }
  void Check() const { internal::Check(resident_check(handle())); }

 protected:
  StreamingDataset(decltype(&resident_acquire_early) acquire, const Client& client,
                   const std::string& source, resident_acquire_options options,
                   resident_streaming_options streaming)
      : Dataset(nullptr) {
    options.struct_size = sizeof options;
    streaming.struct_size = sizeof streaming;
    resident_dataset* dataset = nullptr;
    internal::Check(
        acquire(client.client_.get(), internal::Text(source), &options, &streaming, &dataset));
    dataset_.reset(dataset);
  }

  resident_dataset* handle() const { return dataset_.get(); }
};

class EarlyDataset : public StreamingDataset {
 public:
  EarlyDataset(const Client& client, const std::string& source,
               const resident_streaming_options& streaming = {},
               const resident_acquire_options& options = {})
      : StreamingDataset(resident_acquire_early, client, source, options, streaming) {}

  uint64_t arrived() const { return resident_get_arrived(handle()); }
  uint64_t MilestoneOf(const std::string& name) const {
    return resident_get_milestone(handle(), &(*this)[name]);
  }

  // Blocks until the whole dataset has arrived.
  void Await() const { internal::Check(resident_await(handle(), info().size, nullptr)); }

  // Blocks until the tensor has arrived.
  const resident_tensor& Await(const std::string& name) const {
    internal::Check(resident_await(handle(), MilestoneOf(name), nullptr));
    return (*this)[name];
  }

  // Makes `stream` wait until the tensor has arrived.
  const resident_tensor& Await(const std::string& name, void* stream) const {
    internal::Check(resident_await_on_stream(handle(), MilestoneOf(name), stream));
    return (*this)[name];
  }
};

class PagedDataset : public StreamingDataset {
 public:
  PagedDataset(const Client& client, const std::string& source,
               const resident_streaming_options& streaming = {},
               const resident_acquire_options& options = {})
      : StreamingDataset(resident_acquire_paged, client, source, options, streaming) {}

  template <typename Id>
  void Gather(const std::string& name, const Id* ids, uint64_t count, void* to,
              void* stream = nullptr) const {
    const resident_rows rows = RowsOf(name, ids, count);
    internal::Check(resident_gather(handle(), &rows, to, stream));
  }

  template <typename Id>
  void GatherChecked(const std::string& name, const Id* ids, uint64_t count, void* to,
                     void* stream = nullptr) const {
    const resident_rows rows = RowsOf(name, ids, count);
    internal::Check(resident_gather_checked(handle(), &rows, to, stream));
  }

  template <typename Id>
  void Prefetch(const std::string& name, const Id* ids, uint64_t count,
                void* stream = nullptr) const {
    const resident_rows rows = RowsOf(name, ids, count);
    internal::Check(resident_prefetch_rows(handle(), &rows, stream));
  }

 private:
  template <typename Id>
  resident_rows RowsOf(const std::string& name, const Id* ids, uint64_t count) const {
    static_assert(std::is_integral_v<Id> && std::is_signed_v<Id> && sizeof(Id) >= 4);
    return {sizeof(resident_rows), &(*this)[name], ids, sizeof(Id), count};
  }
};

}  // namespace resident

#endif  // RESIDENT_STREAMING_HPP_
