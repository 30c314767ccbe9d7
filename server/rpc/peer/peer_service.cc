#include "server/rpc/peer/peer_service.h"

#include "server/cluster/transfer_limiter.h"
#include "server/model/records.h"
#include "server/rpc/messages.h"
#include "server/rpc/pages.h"
#include "server/rpc/peer/peer_directory.h"
#include "server/service/peer_exporter.h"

namespace resident::server {
namespace {

grpc::Status ForPeer(const Status& status) {
  if (status) return grpc::Status::OK;
  const auto& [code, reason, message] = status.error();
  return {static_cast<grpc::StatusCode>(code), Printable(message, kMaxErrorSize), reason};
}

class PeerService final : public wire::Peer::Service {
 public:
  PeerService(const TenantManager& tenants, CancellationWatcher& cancellations, std::string id,
              std::string name, std::function<void(uint64_t)> on_sent)
      : tenants_(tenants),
        cancellations_(cancellations),
        id_(std::move(id)),
        name_(std::move(name)),
        on_sent_(std::move(on_sent)) {}

  grpc::Status Locate(grpc::ServerContext* /*context*/, const wire::LocateRequest* request,
                      wire::LocateResponse* response) override {
    response->set_id(id_);
    response->set_node(name_);
    response->set_fed_nodes(transfers_.transfer_count());
    response->set_sent_bytes(sent_);
    TenantService* const service = tenants_.Find(request->tenant());
    if (!service || request->name().empty()) return grpc::Status::OK;
    const PeerQuery query{request->tenant(), request->name(), request->key(), request->content(),
                          request->origin()};
    const Holding holding = PeerExporter(*service, {}).Locate(query);
    response->set_name(holding.name);
    response->set_content(holding.content);
    response->set_version(holding.version);
    response->set_made(holding.made);
    response->set_copied(holding.copied);
    response->set_resident(holding.resident);
    response->set_loadable(holding.loadable);
    response->set_removed(holding.removed);
    response->set_bid(holding.bid);
    return grpc::Status::OK;
  }

  grpc::Status Describe(grpc::ServerContext* context, const wire::DescribeRequest* request,
                        wire::DescribeResponse* response) override {
    const wire::Lot& lot = request->lot();
    return Export(*context, lot.tenant(), [&](const PeerExporter& exporter) -> Status {
      ASSIGN_OR_RETURN(const Description found,
                       exporter.Describe(lot.name(), lot.content(), request->with_digest()));
      response->set_layout(EncodeLayout(found.layout));
      response->set_sighting(EncodeSighting(found.sighting));
      response->set_priority(found.priority);
      if (!found.digest) return {};
      response->mutable_digest()->set_algorithm(kDigestAlgorithm);
      response->mutable_digest()->set_hashes(BytesOf(*found.digest));
      return {};
    });
  }

  grpc::Status Read(grpc::ServerContext* context, const wire::ReadRequest* request,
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
    return Export(*context, lot.tenant(), [&](const PeerExporter& exporter) -> Status {
      ASSIGN_OR_RETURN(const auto admitted, transfers_.BeginRead(request->id(), lot.content()));
      return exporter.Read(lot.name(), lot.content(),
                           {request->offset(), request->size(), request->from_origin()}, send);
    });
  }

  grpc::Status List(grpc::ServerContext* /*context*/, const wire::ListRequest* request,
                    v1::ListDatasetsResponse* response) override {
    if (TenantService* service = tenants_.Find(request->tenant()))
      *response = ListDatasets(*service, request->request());
    return grpc::Status::OK;
  }

 private:
  grpc::Status Export(const grpc::ServerContext& context, const std::string& tenant,
                      const auto& handler) const {
    TenantService* const service = tenants_.Find(tenant);
    if (!service) return ForPeer(Fail(kDatasetNotFound, "it has no tenant ", Quote(tenant)));
    return ForPeer(handler(PeerExporter(*service, cancellations_.Watch(context).get())));
  }

  const TenantManager& tenants_;
  CancellationWatcher& cancellations_;
  const std::string id_;
  const std::string name_;
  const std::function<void(uint64_t)> on_sent_;
  TransferLimiter transfers_;
  std::atomic<uint64_t> sent_ = 0;
};

}  // namespace

std::unique_ptr<grpc::Service> NewPeerService(const TenantManager& tenants,
                                              CancellationWatcher& cancellations, std::string id,
                                              std::string name,
                                              std::function<void(uint64_t)> on_sent) {
  return std::make_unique<PeerService>(tenants, cancellations, std::move(id), std::move(name),
                                       std::move(on_sent));
}

}  // namespace resident::server
