#include "client/contents.h"

#include <algorithm>

namespace resident::client {
namespace {

std::vector<int64_t> RowMajorStrides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace

Status Contents::Read(Session& session, const resident_v1_AcquireResponse* response,
                      const std::byte* start, Deadline deadline) {
  std::map<std::string, std::string> metadata;  // A long value is split across pages.
  const auto add_page = [&](const auto* page, auto get_tensors, auto next_entry) {
    for (const resident_v1_Tensor* tensor : Repeated(get_tensors, page)) AddTensor(tensor, start);
    upb_StringView key;
    upb_StringView value;
    for (size_t at = kUpb_Map_Begin; next_entry(page, &key, &value, &at);)
      metadata[std::string(View(key))] += View(value);
  };
  const resident_v1_Lease* lease = resident_v1_AcquireResponse_lease(response);
  add_page(response, resident_v1_AcquireResponse_tensors,
           resident_v1_AcquireResponse_metadata_next);
  for (auto token = resident_v1_AcquireResponse_next_page_token(response); token.size > 0;) {
    auto* request = arena_.New(resident_v1_ListTensorsRequest_new);
    resident_v1_ListTensorsRequest_set_lease_id(request, resident_v1_Lease_id(lease));
    resident_v1_ListTensorsRequest_set_page_token(request, token);
    const auto bytes = arena_.Serialize(resident_v1_ListTensorsRequest_serialize, request);
    ASSIGN_OR_RETURN(const std::string reply, session.Call("ListTensors", bytes, deadline));
    ASSIGN_OR_RETURN(const auto* page, arena_.Parse(resident_v1_ListTensorsResponse_parse, reply));
    add_page(page, resident_v1_ListTensorsResponse_tensors,
             resident_v1_ListTensorsResponse_metadata_next);
    token = resident_v1_ListTensorsResponse_next_page_token(page);
  }
  for (const auto& [key, value] : metadata) AddMetadata(key, value);
  return {};
}

const resident_tensor* Contents::tensor(size_t index) const {
  return index < tensors_.size() ? &tensors_[index] : nullptr;
}

const resident_tensor* Contents::tensor(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &tensors_[found->second];
}

const resident_metadata* Contents::metadata(size_t index) const {
  return index < metadata_.size() ? &metadata_[index] : nullptr;
}

void Contents::AddTensor(const resident_v1_Tensor* message, const std::byte* start) {
  const std::span<const int64_t> shape = Repeated(resident_v1_Tensor_shape, message);
  std::span<const int64_t> strides = Repeated(resident_v1_Tensor_strides, message);
  if (strides.empty()) strides = strides_.emplace_back(RowMajorStrides(shape));
  const uint64_t size = resident_v1_Tensor_size(message);
  // An empty tensor's offset may be the end of the mapping, an address for which frameworks would
  // find no device.
  const uint64_t offset = size ? resident_v1_Tensor_offset(message) : 0;
  tensors_.push_back({.struct_size = sizeof(resident_tensor),
                      .name = arena_.Copy(View(resident_v1_Tensor_name(message))).data,
                      .dtype = arena_.Copy(View(resident_v1_Tensor_dtype(message))).data,
                      .rank = shape.size(),
                      .shape = shape.data(),
                      .strides = strides.data(),
                      .data = start ? start + offset : nullptr,
                      .size = size,
                      .offset = resident_v1_Tensor_offset(message)});
  by_name_.emplace(tensors_.back().name, tensors_.size() - 1);
}

void Contents::AddMetadata(std::string_view key, std::string_view value) {
  metadata_.push_back({.struct_size = sizeof(resident_metadata),
                       .key = arena_.Copy(key).data,
                       .key_size = key.size(),
                       .value = arena_.Copy(value).data,
                       .value_size = value.size()});
}

}  // namespace resident::client
