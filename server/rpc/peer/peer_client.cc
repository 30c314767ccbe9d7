#include "server/rpc/peer/peer_client.h"

#include <set>

#include "server/model/names.h"
#include "server/model/records.h"
#include "server/rpc/peer/peer_file.h"
#include "server/telemetry/log.h"

namespace resident::server {
namespace {

constexpr std::chrono::seconds kLongestAnswer{2};
constexpr std::chrono::seconds kLongestListing{10};

wire::Lot LotOf(const std::string& tenant, const Holding& holding) {
  wire::Lot lot;
  lot.set_tenant(tenant);
  lot.set_name(holding.name);
  lot.set_content(holding.content);
  return lot;
}

Holding HoldingOf(const std::string& address, const wire::LocateResponse& response) {
  return {address,
          response.node(),
          response.name(),
          response.content(),
          response.version(),
          response.made(),
          response.copied(),
          response.resident(),
          response.loadable(),
          response.removed(),
          response.bid(),
          response.fed_nodes(),
          response.sent_bytes()};
}

Result<Description> DescriptionOf(const wire::DescribeResponse& response, bool with_digest) try {
  Description description{DecodeLayout(response.layout()), DecodeSighting(response.sighting()),
                          response.priority()};
  const uint64_t size = description.layout.size;
  if (response.digest().algorithm() == kDigestAlgorithm &&
      response.digest().hashes().size() == BlocksIn(size) * sizeof(Hash)) {
    description.digest = DigestFrom(response.digest().hashes());
  }
  if (size <= Layout::kMaxSize && (description.digest || !with_digest)) return description;
  return Fail(kSourceUnavailable, "its size or its digest cannot be used");
} catch (const std::exception&) {
  return Fail(kSourceUnavailable, "its description cannot be read. Is it of a later release?");
}

}  // namespace

PeerClient::PeerClient(const ClusterDeclaration& cluster,
                       std::shared_ptr<grpc::ChannelCredentials> credentials,
                       std::function<void(uint64_t)> on_received)
    : on_received_(std::move(on_received)), directory_(cluster.peers, std::move(credentials)) {
  directory_.Refresh();
}

PeerAnswers PeerClient::Locate(const PeerQuery& query) {
  wire::LocateRequest request;
  request.set_tenant(query.tenant);
  request.set_name(query.name);
  request.set_key(query.key);
  request.set_content(query.content);
  request.set_origin(query.origin);
  PeerAnswers survey;
  for (const auto& [address, status, response] : Ask(request, /*include_silent=*/false)) {
    // A content's id becomes part of a path.
    if (status.ok() && (response.content().empty() || CheckName(response.content()))) {
      survey.holdings.push_back(HoldingOf(address, response));
    } else {
      ++survey.unanswered;
    }
  }
  return survey;
}

Result<Description> PeerClient::Describe(const std::string& tenant, const Holding& holding,
                                         bool with_digest, const std::stop_token& stop) {
  const std::shared_ptr<Link> link = directory_.Find(holding.address);
  if (!link) return PeerHasLeft();
  wire::DescribeRequest request;
  *request.mutable_lot() = LotOf(tenant, holding);
  request.set_with_digest(with_digest);
  grpc::ClientContext context;
  const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
  wire::DescribeResponse response;
  const grpc::Status status = link->ForQuestions()->Describe(&context, request, &response);
  return status.ok() ? DescriptionOf(response, with_digest) : PeerFailure(status);
}

FilePtr PeerClient::Open(const std::string& tenant, const Holding& holding, uint64_t size,
                         const std::stop_token& stop) {
  wire::ReadRequest whole;
  *whole.mutable_lot() = LotOf(tenant, holding);
  whole.set_id(id_);
  whole.set_size(size);
  whole.set_from_origin(!holding.resident);
  return OpenPeerFile(directory_.Find(holding.address), holding.node, std::move(whole), stop);
}

void PeerClient::Report(const std::string& tenant, const Holding& holding, uint64_t bytes,
                        const Status& outcome) {
  on_received_(bytes);
  const std::string what = Cat("fetched ", ByteSize(bytes), " of ", Quote(holding.name),
                               " from the node ", Quote(holding.node));
  const std::vector<Field> fields = {
      {"dataset", holding.name}, {"node", holding.node}, {"bytes", bytes}};
  if (outcome) return LogFor(tenant, Level::kInfo, "fetched", what, fields);
  LogFailure("fetch_failed", what + ", which then failed: ", outcome.error(), fields, tenant);
}

PeerClient::Health PeerClient::CheckHealth() {
  Health health;
  for (const Answer& answer : Ask({}, /*include_silent=*/true)) {
    ++(answer.status.ok() ? health.up : health.down);
    health.any_silent |= answer.status.error_code() == grpc::DEADLINE_EXCEEDED;
  }
  return health;
}

void PeerClient::AddNodes(v1::ListNodesResponse& nodes) {
  for (const auto& [address, status, response] : Ask({}, /*include_silent=*/true)) {
    v1::Node& node = *nodes.add_nodes();
    node.set_name(response.node());
    node.set_address(address);
    if (!status.ok()) node.set_error(Printable(PeerFailure(status).error().message));
  }
  for (const auto& [peer, cause] : directory_.failures()) {
    v1::Node& node = *nodes.add_nodes();
    node.set_address(peer);
    node.set_error(cause);
  }
}

Result<v1::ListDatasetsResponse> PeerClient::List(const std::string& tenant,
                                                  const v1::ListDatasetsRequest& request) {
  const std::shared_ptr<Link> link = directory_.Find(request.node());
  if (!link) {
    return Fail(kNodeNotFound, "no node has the address ", Quote(request.node()),
                ". ListNodes gives them.");
  }
  wire::ListRequest relayed;
  relayed.set_tenant(tenant);
  *relayed.mutable_request() = request;
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kLongestListing);
  v1::ListDatasetsResponse page;
  const grpc::Status status = link->ForQuestions()->List(&context, relayed, &page);
  if (status.ok()) return page;
  return PeerFailure(status);
}

std::vector<PeerClient::Answer> PeerClient::Ask(const wire::LocateRequest& request,
                                                bool include_silent) {
  struct Call {
    std::shared_ptr<Link> link;
    Link::Stub stub;
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientAsyncResponseReader<wire::LocateResponse>> reader;
    Answer answer;
  };
  if (include_silent) directory_.Refresh();
  const auto deadline = std::chrono::system_clock::now() + kLongestAnswer;
  std::vector<Answer> answers;
  grpc::CompletionQueue queue;
  std::deque<Call> calls;
  for (const std::shared_ptr<Link>& link : directory_.All()) {
    if (link->state == Link::State::kSelf) continue;
    if (link->state == Link::State::kSilent && !include_silent) {
      answers.push_back({link->address(), grpc::Status::CANCELLED});
      continue;
    }
    Call& call = calls.emplace_back(link, link->ForQuestions());
    call.answer.address = link->address();
    call.context.set_deadline(deadline);
    call.reader = call.stub->AsyncLocate(&call.context, request, &queue);
    call.reader->Finish(&call.answer.response, &call.answer.status, &call);
  }
  void* tag = nullptr;
  bool ok = false;
  for (size_t done = 0; done < calls.size(); ++done) queue.Next(&tag, &ok);
  queue.Shutdown();
  queue.Next(&tag, &ok);

  std::set<std::string> ids = {id_};
  for (Call& call : calls) {
    Note(*call.link, call.answer);
    if (call.answer.status.ok() && !ids.insert(call.answer.response.id()).second) continue;
    answers.push_back(std::move(call.answer));
  }
  return answers;
}

void PeerClient::Note(Link& link, const Answer& answer) const {
  using enum Link::State;
  const auto& [address, status, response] = answer;
  if (status.ok()) {
    const Link::State now = response.id() == id_ ? kSelf : kUp;
    if (link.state.exchange(now) == now || now == kSelf) return;
    Log(Level::kInfo, "peer_up", Cat("the node ", Quote(response.node()), " answers at ", address),
        {{"node", response.node()}, {"address", address}});
    return;
  }
  link.Reset();
  const Link::State before =
      link.state.exchange(status.error_code() == grpc::DEADLINE_EXCEEDED ? kSilent : kDown);
  if (before == kSilent || before == kDown) return;
  LogFailure("peer_down", Cat("no node answers at ", address, ": "), PeerFailure(status).error(),
             {{"address", address}});
}

}  // namespace resident::server
