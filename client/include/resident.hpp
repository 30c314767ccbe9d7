// Move-only owners over resident.h, which has the contracts. It needs C++17.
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
  std::runtime_error reason_;  // Text that can be copied without throwing.
};

// A mapped dataset. It is released when it is destroyed.
class Dataset {
 public:
  const resident_dataset_info& info() const { return *resident_get_info(dataset_.get()); }

  // These throw TENSOR_NOT_FOUND.
  const resident_tensor& operator[](const std::string& name) const {
    return Found(resident_find_tensor(dataset_.get(), name.c_str()), '"' + name + '"');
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

 private:
  friend class Client;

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

// The methods set their options' `struct_size` themselves.
class Client {
 public:
  explicit Client(const std::string& socket = "") {
    resident_client* client = nullptr;
    Check(resident_connect(socket.empty() ? nullptr : socket.c_str(), &client));
    client_.reset(client);
  }

  // Returns the version.
  uint64_t Register(const std::string& name, const std::string& path,
                    resident_register_options options = {}) const {
    options.struct_size = sizeof options;
    uint64_t version = 0;
    Check(resident_register(client_.get(), name.c_str(), path.c_str(), &options, &version));
    return version;
  }

  void Unregister(const std::string& name) const {
    Check(resident_unregister(client_.get(), name.c_str()));
  }

  [[nodiscard]] Dataset Acquire(const std::string& source,
                                resident_acquire_options options = {}) const {
    options.struct_size = sizeof options;
    resident_dataset* dataset = nullptr;
    Check(resident_acquire(client_.get(), source.c_str(), &options, &dataset));
    return Dataset(dataset);
  }

 private:
  struct Disconnect {
    void operator()(resident_client* client) const { resident_disconnect(&client); }
  };

  static void Check(resident_error* error) {
    if (!error) return;
    const std::unique_ptr<resident_error, void (*)(resident_error*)> owner(error,
                                                                           resident_error_free);
    throw Exception(resident_error_code(error), resident_error_reason(error),
                    resident_error_message(error));
  }

  std::unique_ptr<resident_client, Disconnect> client_;
};

}  // namespace resident

#endif  // RESIDENT_HPP_
