#include "server/rpc/pagination.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "server/rpc/messages.h"
#include "server/service/resolve_name.h"

namespace resident::server {
namespace {

// Counts a page's entries and bytes. The page's last entry may take it past the limit on bytes.
class PageBudget {
 public:
  explicit PageBudget(size_t page_size) : entries_left_(page_size ? page_size : SIZE_MAX) {}

  bool full() const { return entries_left_ == 0 || bytes_ >= (1 << 20); }

  void Add(size_t bytes) {
    --entries_left_;
    bytes_ += bytes + 8;  // The 8 bytes are for the entry's tag and length.
  }

 private:
  size_t entries_left_;
  size_t bytes_ = 0;
};

// A longer metadata value is split over several pages. A piece must fit after a page of tensors.
constexpr size_t kMaxPieceSize = 2 << 20;

// A page token includes the version, so that a listing never continues in another version.
struct TensorToken {
  uint64_t version = 0;
  size_t entry = 0;  // An index into the tensors followed by the metadata.
  size_t byte = 0;   // An offset into the value of a metadata entry.

  std::string text() const { return Cat(version, ":", entry, ":", byte); }
};

Result<TensorToken> ParsePageToken(const v1::ListTensorsRequest& request) {
  TensorToken token{.version = request.version()};
  if (request.page_token().empty()) return token;
  const std::vector<std::string> parts =
      absl::StrSplit(request.page_token(), absl::MaxSplits(':', 2));
  if (parts.size() == 3 && absl::SimpleAtoi(parts[0], &token.version) &&
      absl::SimpleAtoi(parts[1], &token.entry) && absl::SimpleAtoi(parts[2], &token.byte)) {
    return token;
  }
  return Fail(kInvalidArgument, Quote(request.page_token()),
              " is not a page token from ListTensors.");
}

// Returns the first offset at or after `byte` that is not inside a UTF-8 character.
size_t NextCharacterBoundary(const std::string& text, size_t byte) {
  while (byte < text.size() && (text[byte] & 0xC0) == 0x80) ++byte;
  return std::min(byte, text.size());
}

v1::ListTensorsResponse TensorPage(const Version& version, const Arrangement& arrangement,
                                   TensorToken next, size_t page_size) {
  const Layout& layout = version.content->layout();
  v1::ListTensorsResponse page;
  PageBudget budget(page_size);
  next.version = version.number;
  while (next.entry < layout.tensors.size() + layout.metadata.size()) {
    if (budget.full()) {
      page.set_next_page_token(next.text());
      break;
    }
    if (next.entry < layout.tensors.size()) {
      v1::Tensor& tensor = *page.add_tensors() = ToMessage(layout.tensors[next.entry++]);
      tensor.set_offset(arrangement.PositionOf(tensor.offset()));
      budget.Add(tensor.ByteSizeLong());
      continue;
    }
    const auto& [key, value] = layout.metadata[next.entry - layout.tensors.size()];
    const size_t start = NextCharacterBoundary(value, next.byte);
    next.byte = NextCharacterBoundary(value, start + kMaxPieceSize);
    (*page.mutable_metadata())[key] = value.substr(start, next.byte - start);
    budget.Add(key.size() + next.byte - start);
    if (next.byte == value.size()) next = {next.version, next.entry + 1};
  }
  return page;
}

}  // namespace

v1::ListDatasetsResponse ListDatasets(TenantService& service,
                                      const v1::ListDatasetsRequest& request) {
  v1::ListDatasetsResponse page;
  PageBudget budget(request.page_size());
  std::string last = request.page_token();
  while (const DatasetPtr dataset = service.After(last)) {
    if (budget.full()) {
      page.set_next_page_token(last);
      break;
    }
    budget.Add((*page.add_datasets() = ToMessage(*dataset, service)).ByteSizeLong());
    last = dataset->version->name;
  }
  return page;
}

Result<v1::ListTensorsResponse> ListTensors(TenantService& service,
                                            const v1::ListTensorsRequest& request) {
  ASSIGN_OR_RETURN(const TensorToken token, ParsePageToken(request));
  std::shared_ptr<const Version> version;
  Arrangement arrangement;
  if (request.lease_id().empty()) {
    ASSIGN_OR_RETURN(const auto dataset, token.version ? service.Find(request.name())
                                                       : ResolveName(service, request.name()));
    ASSIGN_OR_RETURN(version, dataset->FindVersion(token.version));
  } else {
    ASSIGN_OR_RETURN(const LeaseTable::Found lease,
                     service.node.leases.Find(service.OwnId<LeaseId>(request.lease_id())));
    version = lease.version;
    if (const auto memory = lease.replica.View().composition) arrangement = memory->arrangement;
  }
  return TensorPage(*version, arrangement, token, request.page_size());
}

v1::AcquireResponse ToAcquireResponse(const Grant& grant, const ReceiptSigner& signer,
                                      const std::string& handle_socket,
                                      const v1::AcquireRequest& request, size_t limit) {
  v1::AcquireResponse response;
  response.set_handle_socket(handle_socket);
  *response.mutable_lease() = ToMessage(grant, signer);
  for (const auto& [handle, size, borrowed] : grant.segments) {
    v1::Segment& segment = *response.add_segments();
    segment.set_handle_kind(static_cast<v1::HandleKind>(grant.placement.kind));
    segment.set_handle(handle);
    segment.set_size(size);
    segment.set_borrowed(borrowed);
  }
  response.set_rearranged(!grant.arrangement.is_canonical());
  response.set_size(grant.version->content->layout().size);
  if (const Digest* digest = grant.version->content->digest(); digest && request.with_digest()) {
    response.mutable_digest()->set_algorithm(kDigestAlgorithm);
    response.mutable_digest()->set_hashes(BytesOf(*digest));
  }
  const bool wants_page = request.lease_id().empty();
  v1::ListTensorsResponse page;
  if (wants_page) page = TensorPage(*grant.version, grant.arrangement, {}, 0);
  if (!wants_page || response.ByteSizeLong() + page.ByteSizeLong() > limit) {
    page.Clear();
    page.set_next_page_token(TensorToken{grant.version->number}.text());
  }
  response.mutable_tensors()->Swap(page.mutable_tensors());
  response.mutable_metadata()->swap(*page.mutable_metadata());
  response.set_next_page_token(page.next_page_token());
  return response;
}

}  // namespace resident::server
