#include "server/rpc/peer/peer_client.h"

#include <algorithm>
#include <deque>
#include <set>

#include "server/model/names.h"
#include "server/model/records.h"
#include "server/rpc/peer/peer_file.h"
#include "server/rpc/peer/peer_transfer.h"
#include "server/telemetry/log.h"

namespace resident::server {
namespace {

constexpr std::chrono::seconds kLocateTimeout{2};
constexpr std::chrono::seconds kListTimeout{10};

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
          response.sent_bytes(),
          response.busy(),
          {response.referrals().begin(), response.referrals().end()},
          response.coordinated(),
          response.streams()};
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
  return Fail(kSourceUnavailable,
              "its description cannot be read. Does the node run a later release?");
}

}  // namespace

PeerClient::PeerClient(std::vector<std::string> peers, std::string address,
                       PeerCredentials credentials, Coordinator* coordinator, Metrics& metrics)
    : address_(std::move(address)),
      coordinator_(coordinator),
      metrics_(metrics),
      directory_(std::move(peers), std::move(credentials)) {
  directory_.Refresh(kNever);
}

PeerAnswers PeerClient::Locate(const PeerQuery& query) { return LocateOn(directory_.All(), query); }

PeerAnswers PeerClient::Ask(const std::vector<std::string>& addresses, const PeerQuery& query) {
  return LocateOn(ConnectTo(addresses), query);
}

PeerClient::Connections PeerClient::ConnectTo(const std::vector<std::string>& addresses) {
  Connections peers;
  for (const std::string& address : addresses) {
    if (address != address_) peers.push_back(directory_.Connect(address));
  }
  return peers;
}

PeerAnswers PeerClient::LocateOn(const Connections& peers, const PeerQuery& query) const {
  wire::LocateRequest request;
  request.set_id(id_);
  request.set_tenant(query.tenant);
  request.set_name(query.name);
  request.set_key(query.key);
  request.set_content(query.content);
  request.set_origin(query.origin);
  PeerAnswers answers;
  for (const auto& [address, status, response] :
       Broadcast(peers, request, /*is_health_check=*/false)) {
    // The content id is checked, because it becomes part of a file's path.
    if (status.ok() && (response.content().empty() || CheckName(response.content()))) {
      answers.holdings.push_back(HoldingOf(address, response));
    } else {
      ++answers.unanswered;
    }
  }
  return answers;
}

Result<Description> PeerClient::Describe(const std::string& tenant, const Holding& holding,
                                         bool with_digest, const CancellationToken& stop) {
  const std::shared_ptr<PeerConnection> peer = directory_.Connect(holding.address);
  wire::DescribeRequest request;
  *request.mutable_lot() = LotOf(tenant, holding);
  request.set_with_digest(with_digest);
  grpc::ClientContext context;
  const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
  wire::DescribeResponse response;
  const grpc::Status status = peer->ControlStub()->Describe(&context, request, &response);
  return status.ok() ? DescriptionOf(response, with_digest) : PeerFailure(status);
}

FilePtr PeerClient::Open(const std::string& tenant, const Holding& holding, uint64_t size,
                         const CancellationToken& stop) {
  wire::ReadRequest whole;
  *whole.mutable_lot() = LotOf(tenant, holding);
  whole.set_id(id_);
  whole.set_address(address_);
  whole.set_size(size);
  whole.set_from_origin(!holding.resident);
  return OpenPeerFile(directory_.Connect(holding.address), holding, std::move(whole), stop);
}

void PeerClient::Report(const std::string& tenant, const Holding& holding, uint64_t bytes,
                        const Status& outcome) {
  metrics_.CountPeerBytes(/*sent=*/false, bytes);
  const std::string what = Cat("fetched ", ByteSize(bytes), " of ", Quote(holding.name),
                               " from the node ", Quote(holding.node));
  const std::vector<Field> fields = {
      {"dataset", holding.name}, {"node", holding.node}, {"bytes", bytes}};
  if (outcome) return Log(Level::kInfo, "fetched", what, fields, tenant);
  LogFailure("fetch_failed", what + ", which then failed: ", outcome.error(), fields, tenant);
}

bool PeerClient::CheckHealth() {
  directory_.DropUnused();
  directory_.Refresh();
  const std::vector<Answer> answers = Broadcast(directory_.All(), {}, /*is_health_check=*/true);
  const auto code = [](const Answer& answer) { return answer.status.error_code(); };
  const size_t up = std::ranges::count(answers, grpc::OK, code);
  metrics_.CountPeers(up, answers.size() - up);
  // A frozen node's first failure may be a dropped connection, and only its next one a timeout.
  const bool has_lost_a_node = std::exchange(nodes_up_, up) > up;
  return has_lost_a_node || std::ranges::contains(answers, grpc::DEADLINE_EXCEEDED, code);
}

void PeerClient::AddNodes(v1::ListNodesResponse& nodes) {
  directory_.Refresh();
  Connections peers = directory_.All();
  std::map<std::string, std::string> failures = directory_.failures();
  if (coordinator_) {
    const Result<std::vector<std::string>> servers = coordinator_->ListServers();
    if (servers) peers = ConnectTo(*servers);
    if (!servers) failures["kubernetes"] = servers.error().message;
  }
  for (const auto& [address, status, response] : Broadcast(peers, {}, /*is_health_check=*/true)) {
    v1::Node& node = *nodes.add_nodes();
    node.set_name(response.node());
    node.set_address(address);
    if (!status.ok()) node.set_error(Printable(PeerFailure(status).error().message));
  }
  for (const auto& [peer, cause] : failures) {
    v1::Node& node = *nodes.add_nodes();
    node.set_address(peer);
    node.set_error(cause);
  }
}

Result<v1::ListDatasetsResponse> PeerClient::ListDatasets(const std::string& tenant,
                                                          const v1::ListDatasetsRequest& request) {
  std::shared_ptr<PeerConnection> peer = directory_.Find(request.node());
  if (!peer && coordinator_) {
    ASSIGN_OR_RETURN(const std::vector<std::string> servers, coordinator_->ListServers());
    if (std::ranges::contains(servers, request.node())) peer = directory_.Connect(request.node());
  }
  if (!peer) {
    return Fail(kNodeNotFound, "no node has the address ", Quote(request.node()),
                ". ListNodes returns the nodes' addresses.");
  }
  wire::ListRequest relayed;
  relayed.set_tenant(tenant);
  *relayed.mutable_request() = request;
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kListTimeout);
  v1::ListDatasetsResponse page;
  const grpc::Status status = peer->ControlStub()->List(&context, relayed, &page);
  if (status.ok()) return page;
  return PeerFailure(status);
}

std::vector<PeerClient::Answer> PeerClient::Broadcast(const Connections& peers,
                                                      const wire::LocateRequest& request,
                                                      bool is_health_check) const {
  struct Call {
    std::shared_ptr<PeerConnection> peer;
    PeerConnection::Stub stub;
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientAsyncResponseReader<wire::LocateResponse>> reader;
    Answer answer;
  };
  const auto deadline = std::chrono::system_clock::now() + kLocateTimeout;
  std::vector<Answer> answers;
  grpc::CompletionQueue queue;
  std::deque<Call> calls;
  for (const std::shared_ptr<PeerConnection>& peer : peers) {
    if (peer->state == PeerConnection::State::kSelf) continue;
    if (peer->state == PeerConnection::State::kTimedOut && !is_health_check) {
      answers.push_back({peer->address(), grpc::Status::CANCELLED});
      continue;
    }
    Call& call = calls.emplace_back(peer, peer->ControlStub());
    call.answer.address = peer->address();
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
    UpdateState(*call.peer, call.answer);
    if (call.answer.status.ok() && !ids.insert(call.answer.response.id()).second) continue;
    answers.push_back(std::move(call.answer));
  }
  return answers;
}

void PeerClient::UpdateState(PeerConnection& peer, const Answer& answer) const {
  using enum PeerConnection::State;
  const auto& [address, status, response] = answer;
  if (status.ok()) {
    const PeerConnection::State now = response.id() == id_ ? kSelf : kUp;
    if (peer.state.exchange(now) == now || now == kSelf) return;
    Log(Level::kInfo, "peer_up", Cat("the node ", Quote(response.node()), " answers at ", address),
        {{"node", response.node()}, {"address", address}});
    return;
  }
  peer.Reset();
  const PeerConnection::State before =
      peer.state.exchange(status.error_code() == grpc::DEADLINE_EXCEEDED ? kTimedOut : kDown);
  if (before == kTimedOut || before == kDown) return;
  LogFailure("peer_down", Cat("no node answers at ", address, ": "), PeerFailure(status).error(),
             {{"address", address}});
}

}  // namespace resident::server
