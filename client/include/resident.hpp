// Move-only wrappers for resident.h, which documents the behaviour. Requires C++17.
//
//   resident::Dataset table = resident::Client().Acquire("/data/table.npy");
//   Lookup<<<blocks, threads>>>(static_cast<const float*>(table["data"].data), ...);
//
// Failures are thrown from this header, in the caller's own code. Without exceptions, use the C
// API.
#ifndef RESIDENT_HPP_
#define RESIDENT_HPP_

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "resident.h"

namespace resident {

class Exception : public std::runtime_error {
 public:
  Exception(int code, const char* reason, const std::string& message)
      : std::runtime_error(message), code_(code), reason_(reason) {}

  int code() const noexcept { return code_; }
  const char* reason() const noexcept { return reason_.what(); }

 private:
  int code_;
  std::runtime_error reason_;  // A runtime_error holds text that can be copied without throwing.
};

namespace internal {

inline void Check(resident_error* error) {
  if (!error) return;
  const std::unique_ptr<resident_error, void (*)(resident_error*)> owner(error,
                                                                         resident_error_free);
  throw Exception(resident_error_code(error), resident_error_reason(error),
                  resident_error_message(error));
}

// Rejects text that contains a NUL, which the C API would silently truncate.
inline const char* Text(const std::string& text) {
  if (text.find('\0') == std::string::npos) return text.c_str();
  throw Exception(/*INVALID_ARGUMENT*/ 3, "INVALID_ARGUMENT",
                  "a name, a path or a key cannot have a NUL in it.");
}

}  // namespace internal

// A mapped dataset. It is released when it is destroyed.
class Dataset {
 public:
  const resident_dataset_info& info() const { return *resident_get_info(dataset_.get()); }

  // Both lookups throw TENSOR_NOT_FOUND if there is no such tensor.
  const resident_tensor& operator[](const std::string& name) const {
    return Found(resident_find_tensor(dataset_.get(), internal::Text(name)), '"' + name + '"');
  }
  const resident_tensor& operator[](size_t index) const {
    return Found(resident_get_tensor(dataset_.get(), index), std::to_string(index));
  }

  std::map<std::string, std::string> metadata() const {
    std::map<std::string, std::string> entries;
    for (size_t index = 0; index < info().metadata_count; ++index) {
      const resident_metadata& entry = *resident_get_metadata(dataset_.get(), index);
      entries[{entry.key, entry.key_size}] = {entry.value, entry.value_size};
    }
    return entries;
  }

  void Suspend() { internal::Check(resident_suspend(dataset_.get())); }

  void Resume(resident_resume_options options = {}) {
    options.struct_size = sizeof options;
    internal::Check(resident_resume(dataset_.get(), &options));
  }

 private:
  friend class Client;
  friend class Draft;
  friend class StreamingDataset;

  struct Release {
    void operator()(resident_dataset* dataset) const { resident_release(&dataset); }
  };

  explicit Dataset(resident_dataset* dataset) : dataset_(dataset) {}

  const resident_tensor& Found(const resident_tensor* tensor, const std::string& which) const {
    if (tensor) return *tensor;
    throw Exception(/*NOT_FOUND*/ 5, "TENSOR_NOT_FOUND",
                    '"' + std::string(info().name) + "\" has no tensor " + which + ".");
  }

  std::unique_ptr<resident_dataset, Release> dataset_;
};

// A dataset that this process is writing, and that other processes cannot see yet.
class Draft {
 public:
  struct Tensor {
    std::string name;
    std::string dtype;
    std::vector<int64_t> shape;
  };

  // Allocates the tensors, which are row-major and start as zeros. Call it only once.
  void Allocate(const std::vector<Tensor>& tensors) {
    const std::vector<resident_tensor> described = Describe(tensors);
    internal::Check(resident_allocate(handle(), described.data(), described.size()));
  }

  // The same for a version whose `unchanged` tensors equal those of `base`. See
  // resident_allocate_changes.
  void Allocate(const std::vector<Tensor>& tensors, const Dataset& base,
                const std::vector<std::string>& unchanged) {
    const std::vector<resident_tensor> described = Describe(tensors);
    std::vector<const char*> names;
    names.reserve(unchanged.size());
    for (const std::string& name : unchanged) names.push_back(internal::Text(name));
    internal::Check(resident_allocate_changes(handle(), described.data(), described.size(),
                                              base.dataset_.get(), names.data(), names.size()));
  }

  // Returns a tensor's address, for kernels to write to.
  void* operator[](const std::string& name) const { return const_cast<void*>(dataset_[name].data); }

  // Fills a whole tensor, as resident_write does.
  void Write(const std::string& name, const void* bytes) {
    internal::Check(resident_write(handle(), dataset_[name].offset, bytes, dataset_[name].size));
  }

  void ReportProgress(uint64_t bytes) {
    internal::Check(resident_report_progress(handle(), bytes));
  }

  std::map<std::string, std::string> metadata;
  std::map<std::string, std::string> labels;  // As in resident_seal_options.

 private:
  friend class Client;

  explicit Draft(Dataset dataset) : dataset_(std::move(dataset)) {}

  resident_dataset* handle() const { return dataset_.dataset_.get(); }

  static std::vector<resident_tensor> Describe(const std::vector<Tensor>& tensors) {
    std::vector<resident_tensor> described(tensors.size());
    for (size_t index = 0; index < tensors.size(); ++index) {
      described[index].struct_size = sizeof(resident_tensor);
      described[index].name = internal::Text(tensors[index].name);
      described[index].dtype = internal::Text(tensors[index].dtype);
      described[index].rank = tensors[index].shape.size();
      described[index].shape = tensors[index].shape.data();
    }
    return described;
  }

  static std::vector<resident_metadata> Describe(const std::map<std::string, std::string>& map) {
    std::vector<resident_metadata> entries;
    entries.reserve(map.size());
    for (const auto& [key, value] : map) {
      entries.push_back(
          {sizeof(resident_metadata), key.data(), key.size(), value.data(), value.size()});
    }
    return entries;
  }

  Dataset Seal() {
    const std::vector<resident_metadata> entries = Describe(metadata);
    const std::vector<resident_metadata> label_entries = Describe(labels);
    resident_seal_options options{};
    options.struct_size = sizeof options;
    options.metadata = entries.data();
    options.metadata_count = entries.size();
    options.labels = labels.empty() ? nullptr : label_entries.data();
    options.label_count = label_entries.size();
    internal::Check(resident_seal(handle(), &options));
    return std::move(dataset_);
  }

  Dataset dataset_;
};

// A connection to the server. The methods set their options' `struct_size` themselves.
class Client {
 public:
  explicit Client(const std::string& socket = "") {
    resident_client* client = nullptr;
    internal::Check(resident_connect(socket.empty() ? nullptr : internal::Text(socket), &client));
    client_.reset(client);
  }

  // Returns the registered version.
  uint64_t Register(const std::string& name, const std::string& path,
                    resident_register_options options = {}) const {
    options.struct_size = sizeof options;
    uint64_t version = 0;
    internal::Check(resident_register(client_.get(), internal::Text(name), internal::Text(path),
                                      &options, &version));
    return version;
  }

  void Unregister(const std::string& name) const {
    internal::Check(resident_unregister(client_.get(), internal::Text(name), nullptr));
  }

  [[nodiscard]] Dataset Acquire(const std::string& source,
                                resident_acquire_options options = {}) const {
    options.struct_size = sizeof options;
    resident_dataset* dataset = nullptr;
    internal::Check(resident_acquire(client_.get(), internal::Text(source), &options, &dataset));
    return Dataset(dataset);
  }

  void Prefetch(const std::string& source, resident_acquire_options options = {}) const {
    options.struct_size = sizeof options;
    internal::Check(resident_prefetch(client_.get(), internal::Text(source), &options));
  }

  void Reclaim(uint64_t bytes, resident_reclaim_options options = {}) const {
    options.struct_size = sizeof options;
    internal::Check(resident_reclaim(client_.get(), bytes, &options, nullptr));
  }

  // Returns the dataset for this name and key. Calls build(Draft&) to create it, unless another
  // process has built it or is building it. If `build` throws, the next caller takes over.
  template <typename Build>
  [[nodiscard]] Dataset GetOrCreate(const std::string& name, const std::string& key, Build&& build,
                                    resident_acquire_options options = {}) const {
    options.key = internal::Text(key);
    return Complete(Acquire(name, options), build);
  }

  // Publishes what build(Draft&) writes as the name's next version.
  template <typename Build>
  Dataset Publish(const std::string& name, Build&& build,
                  resident_acquire_options options = {}) const {
    options.flags |= RESIDENT_ACQUIRE_PUBLISH;
    return Complete(Acquire(name, options), build);
  }

  // Waits until the name has a version after `version`, and returns the new version.
  uint64_t Watch(const std::string& name, uint64_t version,
                 resident_call_options options = {}) const {
    options.struct_size = sizeof options;
    resident_summary summary{};
    summary.struct_size = sizeof summary;
    internal::Check(
        resident_watch(client_.get(), internal::Text(name), version, &options, &summary));
    return summary.version;
  }

 private:
  friend class StreamingDataset;

  template <typename Build>
  static Dataset Complete(Dataset dataset, Build& build) {
    if (dataset.info().role != RESIDENT_ROLE_LOADER) return dataset;
    Draft draft(std::move(dataset));
    build(draft);
    return draft.Seal();
  }

  struct Disconnect {
    void operator()(resident_client* client) const { resident_disconnect(&client); }
  };

  std::unique_ptr<resident_client, Disconnect> client_;
};

}  // namespace resident

#endif  // RESIDENT_HPP_
