#include "server/rpc/peer_service.h"

#include "server/catalog/stock.h"
#include "server/model/records.h"
#include "server/rpc/messages.h"
#include "server/rpc/pages.h"
#include "server/rpc/peer_directory.h"
#include "server/rpc/seats.h"

namespace resident::server {
namespace {

grpc::Status ForPeer(const Status& status) {
  if (status) return grpc::Status::OK;
  const auto& [code, reason, message] = status.error();
  return {static_cast<grpc::StatusCode>(code), Printable(message, kMaxErrorSize), reason};
}

class PeerService final : public wire::Peer::Service {
 public:
  PeerService(const Catalogs& catalogs, std::string id, std::string name,
              std::function<void(uint64_t)> on_sent)
      : catalogs_(catalogs),
        id_(std::move(id)),
        name_(std::move(name)),
        on_sent_(std::move(on_sent)) {}

  grpc::Status Locate(grpc::ServerContext* /*context*/, const wire::LocateRequest* request,
                      wire::LocateResponse* response) override {
    response->set_id(id_);
    response->set_node(name_);
    response->set_fed_nodes(seats_.taken());
    response->set_sent_bytes(sent_);
    const Result<Stock> stock = StockOf(request->tenant());
    if (!stock || request->name().empty()) return grpc::Status::OK;
    const Query query{request->tenant(), request->name(), request->key(), request->content(),
                      request->origin()};
    return ForPeer(stock->Locate(query).transform([response](const Holding& holding) {
      response->set_name(holding.name);
      response->set_content(holding.content);
      response->set_version(holding.version);
      response->set_made(holding.made);
      response->set_copied(holding.copied);
      response->set_resident(holding.resident);
      response->set_loadable(holding.loadable);
      response->set_removed(holding.removed);
      response->set_bid(holding.bid);
    }));
  }

  grpc::Status Describe(grpc::ServerContext* context, const wire::DescribeRequest* request,
                        wire::DescribeResponse* response) override {
    const wire::Lot& lot = request->lot();
    return ForPeer(StockOf(lot.tenant()).and_then([&](const Stock& stock) -> Status {
      ASSIGN_OR_RETURN(const Description found,
                       stock.Describe(lot.name(), lot.content(), request->with_digest(),
                                      [context] { return !context->IsCancelled(); }));
      response->set_layout(EncodeLayout(found.layout));
      response->set_sighting(EncodeSighting(found.sighting));
      response->set_priority(found.priority);
      if (!found.digest) return {};
      response->mutable_digest()->set_algorithm(kDigestAlgorithm);
      response->mutable_digest()->set_hashes(BytesOf(*found.digest));
      return {};
    }));
  }

  grpc::Status Read(grpc::ServerContext* /*context*/, const wire::ReadRequest* request,
                    grpc::ServerWriter<v1::ReadResponse>* writer) override {
    const auto send = [&](std::string& bytes) -> Status {
      v1::ReadResponse response;
      response.mutable_data()->swap(bytes);
      if (!writer->Write(response)) return Fail(kCancelled, "the caller stopped reading");
      response.mutable_data()->swap(bytes);
      sent_ += bytes.size();
      on_sent_(bytes.size());
      return {};
    };
    const wire::Lot& lot = request->lot();
    return ForPeer(StockOf(lot.tenant()).and_then([&](const Stock& stock) -> Status {
      ASSIGN_OR_RETURN(const auto seat, seats_.Take(request->id(), lot.content()));
      return stock.Read(lot.name(), lot.content(),
                        {request->offset(), request->size(), request->from_origin()}, send);
    }));
  }

  grpc::Status List(grpc::ServerContext* /*context*/, const wire::ListRequest* request,
                    v1::ListDatasetsResponse* response) override {
    if (Catalog* catalog = catalogs_.Of(request->tenant()))
      *response = ListDatasets(*catalog, request->request());
    return grpc::Status::OK;
  }

 private:
  Result<Stock> StockOf(const std::string& tenant) const {
    if (Catalog* catalog = catalogs_.Of(tenant)) return Stock(*catalog);
    return Fail(kDatasetNotFound, "it has no tenant ", Quote(tenant));
  }

  const Catalogs& catalogs_;
  const std::string id_;
  const std::string name_;
  const std::function<void(uint64_t)> on_sent_;
  Seats seats_;
  std::atomic<uint64_t> sent_ = 0;
};

}  // namespace

std::unique_ptr<grpc::Service> NewPeerService(const Catalogs& catalogs, std::string id,
                                              std::string name,
                                              std::function<void(uint64_t)> on_sent) {
  return std::make_unique<PeerService>(catalogs, std::move(id), std::move(name),
                                       std::move(on_sent));
}

}  // namespace resident::server
