#include "server/rpc/pages.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "server/rpc/messages.h"

namespace resident::server {
namespace {

// What a page still has room for. It takes one entry past the limit on bytes.
class PageRoom {
 public:
  explicit PageRoom(size_t page_size) : entries_(page_size ? page_size : SIZE_MAX) {}

  bool full() const { return entries_ == 0 || bytes_ >= (1 << 20); }

  void Take(size_t bytes) {
    --entries_;
    bytes_ += bytes + 8;  // With the entry's own tag and length.
  }

 private:
  size_t entries_;
  size_t bytes_ = 0;
};

// A token names its version, so that a listing never runs on into another.
struct TensorToken {
  uint64_t version = 0;
  size_t entry = 0;
};

std::string TokenAt(const Version& version, size_t entry) {
  return Cat(version.number, ":", entry);
}

Result<TensorToken> TokenOf(const v1::ListTensorsRequest& request) {
  TensorToken token{.version = request.version()};
  if (request.page_token().empty()) return token;
  const std::pair<std::string, std::string> parts = absl::StrSplit(request.page_token(), ':');
  if (absl::SimpleAtoi(parts.first, &token.version) &&
      absl::SimpleAtoi(parts.second, &token.entry)) {
    return token;
  }
  return Fail(kInvalidArgument, Quote(request.page_token()), " is no page token of ListTensors.");
}

// The page that starts at entry `first`, counting tensors and then metadata.
v1::ListTensorsResponse TensorPage(const Version& version, size_t first, size_t page_size) {
  const Layout& layout = version.content->layout();
  v1::ListTensorsResponse page;
  PageRoom room(page_size);
  for (size_t entry = first; entry < layout.tensors.size() + layout.metadata.size(); ++entry) {
    if (room.full()) {
      page.set_next_page_token(TokenAt(version, entry));
      break;
    }
    if (entry < layout.tensors.size()) {
      room.Take((*page.add_tensors() = ToMessage(layout.tensors[entry])).ByteSizeLong());
    } else {
      const auto& [key, value] = layout.metadata[entry - layout.tensors.size()];
      (*page.mutable_metadata())[key] = value;
      room.Take(key.size() + value.size());
    }
  }
  return page;
}

}  // namespace

v1::ListDatasetsResponse ListDatasets(Catalog& catalog, const v1::ListDatasetsRequest& request) {
  v1::ListDatasetsResponse page;
  PageRoom room(request.page_size());
  std::string last = request.page_token();
  while (const std::shared_ptr<const Dataset> dataset = catalog.registry().After(last)) {
    if (room.full()) {
      page.set_next_page_token(last);
      break;
    }
    room.Take((*page.add_datasets() = ToMessage(*dataset, catalog.replicas())).ByteSizeLong());
    last = dataset->version->name;
  }
  return page;
}

Result<v1::ListTensorsResponse> ListTensors(Catalog& catalog,
                                            const v1::ListTensorsRequest& request) {
  ASSIGN_OR_RETURN(const TensorToken token, TokenOf(request));
  std::shared_ptr<const Version> version;
  if (request.lease_id().empty()) {
    ASSIGN_OR_RETURN(const auto dataset, catalog.registry().Find(request.name()));
    ASSIGN_OR_RETURN(version, dataset->VersionNumbered(token.version));
  } else {
    ASSIGN_OR_RETURN(const Replicas::Leased leased, catalog.replicas().Find({request.lease_id()}));
    version = leased.version;
  }
  return TensorPage(*version, token.entry, request.page_size());
}

v1::AcquireResponse ToAcquireResponse(const Grant& grant, const std::string& handle_socket,
                                      bool with_digest, size_t limit) {
  v1::AcquireResponse response;
  response.set_handle_socket(handle_socket);
  *response.mutable_lease() = ToMessage(grant);
  for (const auto& [handle, size] : grant.segments) {
    v1::Segment& segment = *response.add_segments();
    segment.set_handle_kind(static_cast<v1::HandleKind>(grant.placement.kind));
    segment.set_handle(handle);
    segment.set_size(size);
  }
  response.set_size(grant.version->content->layout().size);
  if (const Digest* digest = grant.version->content->digest(); digest && with_digest) {
    response.mutable_digest()->set_algorithm(kDigestAlgorithm);
    response.mutable_digest()->set_hashes(BytesOf(*digest));
  }
  v1::ListTensorsResponse page = TensorPage(*grant.version, 0, 0);
  if (response.ByteSizeLong() + page.ByteSizeLong() > limit) {
    page.Clear();
    page.set_next_page_token(TokenAt(*grant.version, 0));
  }
  response.mutable_tensors()->Swap(page.mutable_tensors());
  response.mutable_metadata()->swap(*page.mutable_metadata());
  response.set_next_page_token(page.next_page_token());
  return response;
}

}  // namespace resident::server
