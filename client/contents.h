#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "client/arena.h"
#include "client/session.h"
#include "resident.h"

namespace resident::client {

// A dataset's tensors and metadata, as the C API's structs.
class Contents {
 public:
  // Adds the tensors and metadata of `response`, and fetches its remaining pages. `start` is the
  // address of the dataset's mapping, or null. `response` must outlive this object.
  Status Read(Session& session, const resident_v1_AcquireResponse* response, const std::byte* start,
              Deadline deadline);

  void AddMetadata(std::string_view key, std::string_view value);

  size_t tensor_count() const { return tensors_.size(); }
  size_t metadata_count() const { return metadata_.size(); }

  // Each lookup returns null if there is no such entry.
  const resident_tensor* tensor(size_t index) const;
  const resident_tensor* tensor(std::string_view name) const;
  const resident_metadata* metadata(size_t index) const;

 private:
  void AddTensor(const resident_v1_Tensor* message, const std::byte* start);

  Arena arena_;  // Owns the strings that the structs below point to.
  std::vector<std::vector<int64_t>> strides_;
  std::vector<resident_tensor> tensors_;
  std::map<std::string_view, size_t> by_name_;
  std::vector<resident_metadata> metadata_;
};

}  // namespace resident::client
