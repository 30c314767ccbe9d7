#include "client/dataset.h"

#include <algorithm>

#include "client/requests.h"

namespace resident::client {
namespace {

// A repeated field, from its generated getter.
template <typename Message, typename Element>
std::span<const Element> Repeated(const Element* (*get)(const Message*, size_t*),
                                  const Message* message) {
  size_t count = 0;
  const Element* elements = get(message, &count);
  return {elements, count};
}

std::vector<int64_t> RowMajorStrides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace

Result<std::unique_ptr<Dataset>> Dataset::Acquire(Client& client, std::string_view source,
                                                  const resident_acquire_options& options) {
  const Deadline deadline = DeadlineAfter(options.timeout_ms);
  return client.Retry(
      [&](const std::shared_ptr<Session>& session) -> Result<std::unique_ptr<Dataset>> {
        std::unique_ptr<Dataset> dataset(new Dataset);
        const Status opened = dataset->Open(session, source, options, deadline);
        if (opened) return dataset;
        if (opened.error().Is(kDatasetNotFound)) {
          return Reword(opened.error(), "the working directory has no such file, and ",
                        opened.error().message);
        }
        dataset->timed_out_ = opened.error().Is(kDeadlineExceeded);
        return Failure(opened.error());
      });
}

Dataset::~Dataset() {
  mapping_ = {};
  if (session_) session_->Abandon(request_id_, /*wait=*/!timed_out_);
}

Status Dataset::Open(const std::shared_ptr<Session>& session, std::string_view source,
                     const resident_acquire_options& options, Deadline deadline) {
  ASSIGN_OR_RETURN(const Target target, ChooseTarget(*session, options, deadline));
  ASSIGN_OR_RETURN(auto* request,
                   NewAcquireRequest(arena_, *session, source, target, options, deadline));
  resident_v1_AcquireRequest_set_request_id(request, arena_.Copy(request_id_));

  session_ = session;  // From here on there may be a lease, even if no reply says so.
  ASSIGN_OR_RETURN(Session::Acquired acquired, session->Acquire(request, deadline));
  ASSIGN_OR_RETURN(const auto* response,
                   arena_.Parse(resident_v1_AcquireResponse_parse, acquired.response));
  std::vector<ProcessFd> descriptors;
  if (acquired.descriptor) descriptors.push_back(*std::move(acquired.descriptor));
  RETURN_IF_ERROR(Map(target, response, std::move(descriptors), deadline));
  return Describe(response, deadline);
}

const resident_tensor* Dataset::tensor(size_t index) const {
  return index < tensors_.size() ? &tensors_[index] : nullptr;
}

const resident_tensor* Dataset::tensor(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &tensors_[found->second];
}

const resident_metadata* Dataset::metadata(size_t index) const {
  return index < metadata_.size() ? &metadata_[index] : nullptr;
}

Status Dataset::Map(const Target& target, const resident_v1_AcquireResponse* response,
                    std::vector<ProcessFd> descriptors, Deadline deadline) {
  const auto segments = Repeated(resident_v1_AcquireResponse_segments, response);
  info_.ordinal = target.gpu ? target.gpu->ordinal : -1;
  info_.handle_kind = resident_v1_Segment_handle_kind(segments.front());
  if (target.gpu && info_.handle_kind == RESIDENT_HANDLE_CUDA_IPC) {
    ASSIGN_OR_RETURN(mapping_,
                     OpenIpc(*target.gpu, View(resident_v1_Segment_handle(segments.front()))));
    return {};
  }
  std::vector<SegmentFd> redeemed;
  for (size_t i = 0; i < segments.size(); ++i) {
    if (i == descriptors.size()) {
      ASSIGN_OR_RETURN(descriptors.emplace_back(),
                       session_->Redeem(View(resident_v1_Segment_handle(segments[i])), deadline));
    }
    if (descriptors[i].get() < 0) {
      return Fail(kSystemFailed, "the dataset's descriptor did not arrive. Raise `ulimit -n`.");
    }
    redeemed.push_back({descriptors[i].get(), resident_v1_Segment_size(segments[i])});
  }
  ASSIGN_OR_RETURN(mapping_, MapReadOnly(target, redeemed));
  return {};
}

Status Dataset::Describe(const resident_v1_AcquireResponse* response, Deadline deadline) {
  const auto add_page = [this](const auto* page, auto get_tensors, auto next_entry) {
    for (const resident_v1_Tensor* tensor : Repeated(get_tensors, page)) AddTensor(tensor);
    upb_StringView key;
    upb_StringView value;
    for (size_t at = kUpb_Map_Begin; next_entry(page, &key, &value, &at);) AddMetadata(key, value);
  };
  const resident_v1_Lease* lease = resident_v1_AcquireResponse_lease(response);
  add_page(response, resident_v1_AcquireResponse_tensors,
           resident_v1_AcquireResponse_metadata_next);
  for (auto token = resident_v1_AcquireResponse_next_page_token(response); token.size > 0;) {
    auto* request = arena_.New(resident_v1_ListTensorsRequest_new);
    resident_v1_ListTensorsRequest_set_lease_id(request, resident_v1_Lease_id(lease));
    resident_v1_ListTensorsRequest_set_page_token(request, token);
    const auto bytes = arena_.Serialize(resident_v1_ListTensorsRequest_serialize, request);
    ASSIGN_OR_RETURN(const std::string reply, session_->Call("ListTensors", bytes, deadline));
    ASSIGN_OR_RETURN(const auto* page, arena_.Parse(resident_v1_ListTensorsResponse_parse, reply));
    add_page(page, resident_v1_ListTensorsResponse_tensors,
             resident_v1_ListTensorsResponse_metadata_next);
    token = resident_v1_ListTensorsResponse_next_page_token(page);
  }

  info_.name = arena_.Copy(View(resident_v1_Lease_name(lease))).data;
  info_.version = resident_v1_Lease_version(lease);
  info_.device = arena_.Copy(View(resident_v1_Lease_device(lease))).data;
  info_.data = mapping_.get();
  info_.size = resident_v1_AcquireResponse_size(response);
  info_.tensor_count = tensors_.size();
  info_.metadata_count = metadata_.size();
  return {};
}

void Dataset::AddTensor(const resident_v1_Tensor* message) {
  const std::span<const int64_t> shape = Repeated(resident_v1_Tensor_shape, message);
  std::span<const int64_t> strides = Repeated(resident_v1_Tensor_strides, message);
  if (strides.empty()) strides = strides_.emplace_back(RowMajorStrides(shape));
  const uint64_t size = resident_v1_Tensor_size(message);
  // An empty tensor's offset may be the mapping's end, where frameworks would find no device.
  const uint64_t offset = size ? resident_v1_Tensor_offset(message) : 0;
  tensors_.push_back({.struct_size = sizeof(resident_tensor),
                      .name = arena_.Copy(View(resident_v1_Tensor_name(message))).data,
                      .dtype = arena_.Copy(View(resident_v1_Tensor_dtype(message))).data,
                      .rank = shape.size(),
                      .shape = shape.data(),
                      .strides = strides.data(),
                      .data = mapping_.get() + offset,
                      .size = size});
  by_name_.emplace(tensors_.back().name, tensors_.size() - 1);
}

void Dataset::AddMetadata(upb_StringView key, upb_StringView value) {
  metadata_.push_back({.struct_size = sizeof(resident_metadata),
                       .key = arena_.Copy(View(key)).data,
                       .key_size = key.size,
                       .value = arena_.Copy(View(value)).data,
                       .value_size = value.size});
}

}  // namespace resident::client
