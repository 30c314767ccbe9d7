#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "client/arena.h"
#include "client/client.h"
#include "client/mapping.h"
#include "common/id.h"
#include "resident.h"

namespace resident::client {

// A lease, its mapping, and the description of what is in it. It never changes, and so is
// thread-safe. Destroying it unmaps, and then releases.
class Dataset {
 public:
  static Result<std::unique_ptr<Dataset>> Acquire(Client& client, std::string_view source,
                                                  const resident_acquire_options& options);

  ~Dataset();

  const resident_dataset_info& info() const { return info_; }

  // Null if there is none.
  const resident_tensor* tensor(size_t index) const;
  const resident_tensor* tensor(std::string_view name) const;
  const resident_metadata* metadata(size_t index) const;

 private:
  Dataset() = default;

  Status Open(const std::shared_ptr<Session>& session, std::string_view source,
              const resident_acquire_options& options, Deadline deadline);

  // `descriptors` are those of the first segments, which need no redeeming.
  Status Map(const Target& target, const resident_v1_AcquireResponse* response,
             std::vector<ProcessFd> descriptors, Deadline deadline);
  Status Describe(const resident_v1_AcquireResponse* response, Deadline deadline);
  void AddTensor(const resident_v1_Tensor* message);
  void AddMetadata(upb_StringView key, upb_StringView value);

  const std::string request_id_ = RandomToken();
  std::shared_ptr<Session> session_;
  bool timed_out_ = false;
  Mapping mapping_;

  Arena arena_;  // What the structs below point to.
  std::vector<std::vector<int64_t>> strides_;
  resident_dataset_info info_{.struct_size = sizeof info_};
  std::vector<resident_tensor> tensors_;
  std::map<std::string_view, size_t> by_name_;
  std::vector<resident_metadata> metadata_;
};

}  // namespace resident::client
