#include "server/formats/client_layout.h"

#include <algorithm>
#include <set>

#include "server/formats/header.h"

namespace resident::server {
namespace {

// Whether every element lies within the bytes that the shape needs.
bool StridesFitShape(const Tensor& tensor) {
  if (tensor.strides.empty()) return true;
  if (tensor.strides.size() != tensor.shape.size()) return false;
  __int128 count = 1;
  __int128 last = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.strides[axis] <= 0) return false;
    count *= tensor.shape[axis];
    last += __int128{tensor.shape[axis] - 1} * tensor.strides[axis];
  }
  return count == 0 || last < count;
}

}  // namespace

Result<Layout> LayoutFromClient(std::vector<Tensor> tensors) {
  Layout layout;
  std::set<std::string> names;
  for (Tensor& tensor : tensors) {
    const Result<uint64_t> size = SizeOf(tensor, "the request");
    if (!size) return Fail(kInvalidArgument, size.error().message);
    if (!names.insert(tensor.name).second) {
      return Fail(kInvalidArgument, "two tensors are called ", Quote(tensor.name), ".");
    }
    if (!StridesFitShape(tensor)) {
      return Fail(kInvalidArgument, "the strides of ", Quote(tensor.name),
                  " do not fit its shape. Leave them out for row-major order.");
    }
    tensor.size = *size;
    layout.Append(std::move(tensor));
    if (layout.size > Layout::kMaxSize) {
      return Fail(kInvalidArgument, "the tensors take more than ", ByteSize(Layout::kMaxSize), ".");
    }
  }
  return layout;
}

Status CheckLabels(const std::map<std::string, std::string>& labels) {
  constexpr size_t kMaxLabels = 64;
  constexpr size_t kMaxLabelTextSize = 256;
  if (labels.size() > kMaxLabels) {
    return Fail(kInvalidArgument, "there are ", labels.size(), " labels, and the limit is ",
                kMaxLabels, ".");
  }
  for (const auto& [name, value] : labels) {
    if (std::max(name.size(), value.size()) <= kMaxLabelTextSize) continue;
    return Fail(kInvalidArgument, "the label ", Quote(name), " has more than ", kMaxLabelTextSize,
                " bytes in its name or its value.");
  }
  return {};
}

Result<Metadata> MetadataFromClient(const std::map<std::string, std::string>& entries) {
  for (const auto& [key, value] : entries) {
    if (key.size() <= kMaxNameSize) continue;
    return Fail(kInvalidArgument, "the metadata key ", Quote(key), " has more than ", kMaxNameSize,
                " bytes.");
  }
  return Metadata(entries.begin(), entries.end());
}

}  // namespace resident::server
