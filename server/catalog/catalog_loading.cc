// The part of Catalog that fills a replica.
#include "server/catalog/catalog.h"

namespace resident::server {
namespace {

// For a dataset that a client loaded, and that is not durable.
Failure NotThere(const Dataset& dataset, std::vector<ReplicaReport> replicas) {
  std::erase_if(replicas,
                [](const ReplicaReport& replica) { return replica.loaded || replica.damaged; });
  const std::string where = replicas.empty()
                                ? "was evicted or damaged, or went with an earlier server"
                                : Cat("is only on ", replicas[0].placement.device->id().text,
                                      " as ", Name(replicas[0].placement.kind));
  return Fail(
      kReplicaAbsent, Quote(dataset.version->name), " ", where, ", and only a client can load it. ",
      dataset.options.automatic ? "Acquire it with its key." : "Publish it again, or as durable.");
}

}  // namespace

Result<OpenedSourcePtr> Catalog::OpenOrigin(const Dataset& dataset) const {
  const Content& content = *dataset.version->content;
  const bool durable = dataset.options.durable;
  ASSIGN_OR_RETURN(OpenedSource origin, durable ? vault_.Open(content).transform([&](FilePtr file) {
    return OpenedSource::OfImage(std::move(file), content.layout().size);
  })
                                                : OpenedSource::Open(dataset.sighting.source,
                                                                     bounds_, stopping_.token()));
  // With a digest to go by, files that were only touched or copied still load. A copy has one.
  const bool has_digest = content.digest() || dataset.options.copied;
  if (!durable && (origin.layout() != content.layout() ||
                   (!has_digest && origin.Sight().files != dataset.sighting.files))) {
    return NoLongerTheSame(origin.source());
  }
  return std::make_shared<const OpenedSource>(std::move(origin));
}

Supply Catalog::SupplyOf(Supply::Order order, Demand& demand) {
  order.query.tenant = tenant_.name;
  if (order.content) order.query.content = order.content->id();
  return {peers_, bids_, stopping_.token(), std::move(order), demand};
}

Catalog::Loaded Catalog::LoadFirst(const OpenedSourcePtr& inspection, const Sighting& sighting,
                                   const Shipment& shipment) {
  Supply supply = SupplyOf({.query = {.name = shipment.name, .origin = OriginOf(sighting)},
                            .content = shipment.content,
                            .open_origin = [&] { return inspection; },
                            .is_own = true},
                           shipment.demand);
  return Load(supply, shipment);
}

Catalog::Loaded Catalog::Reload(const Dataset& dataset, const Version& version,
                                const Shipment& shipment) {
  if (version.number != dataset.version->number) {
    return Fail(kVersionNotFound, "version ", version.number, " of ", Quote(version.name),
                " is not resident there, and only the current version can be loaded.");
  }
  const auto open_origin = [&]() -> Result<OpenedSourcePtr> {
    if (dataset.options.durable || !dataset.has_no_source()) return OpenOrigin(dataset);
    return NotThere(dataset, replicas_.Report(*version.content));
  };
  Supply::Order order{.query = {.name = version.name, .origin = OriginOf(dataset.sighting)},
                      .content = version.content,
                      .is_own = !dataset.options.copied};
  if (order.is_own || !dataset.has_no_source()) order.open_origin = open_origin;
  Supply supply = SupplyOf(std::move(order), shipment.demand);
  Loaded memory = Load(supply, shipment);
  if (memory || !dataset.options.durable || !memory.error().reason.starts_with("SOURCE_"))
    return memory;
  return Fail(kSourceUnreadable, "the copy of ", Quote(shipment.name),
              " in the state directory is damaged or gone. Publish it again. The cause: ",
              memory.error().message);
}

// A supplier is found before anything is evicted for it.
Catalog::Loaded Catalog::Load(Supply& supply, const Shipment& shipment) {
  const auto& [name, content, placement, demand, errand, will_be_read_again] = shipment;
  const uint64_t size = content->layout().size;
  ASSIGN_OR_RETURN(const OpenedSourcePtr first, supply.Next());
  const auto make = [&]() -> Loaded {
    std::shared_ptr<Allotment> memory;
    std::unique_ptr<Upload> upload;
    ASSIGN_OR_RETURN(memory, admission_.Allot(placement, size, errand, demand, &upload));
    replicas_.Expose(*content, placement, memory);
    ASSIGN_OR_RETURN(const Digest digest, Fill(*upload, first, supply, shipment));
    upload.reset();
    if (!content->Confirm(digest)) return NoLongerTheSame(first->source());
    RETURN_IF_ERROR(store_->PutDigest(*content));
    RETURN_IF_ERROR(memory->Seal());
    return memory;
  };
  Loaded memory = make();
  if (memory || memory.error().Is(kOutOfMemory)) return memory;  // Each caller explains that.
  if (memory.error().Is(kSourceChanged)) recognizer_.Doubt(first->Sight());
  return Reword(memory.error(), "cannot load ", Quote(name), " (", ByteSize(size), ") on ",
                placement.device->id().text, ": ", memory.error().message);
}

// Each supplier goes on where the one before it failed.
Result<Digest> Catalog::Fill(Upload& upload, OpenedSourcePtr supplier, Supply& supply,
                             const Shipment& shipment) {
  LoadState& errand = shipment.errand;
  for (Digest arrived;;) {
    const uint64_t before = errand.loaded;
    const Result<Digest> digest =
        loader_.Load(*supplier, upload, errand,
                     {supply.digest(), shipment.will_be_read_again, &arrived, stopping_.token()});
    RETURN_IF_ERROR(supply.Settle(digest.transform([](const Digest&) {}),
                                  errand.loaded - std::min<uint64_t>(before, errand.loaded)));
    if (digest) return digest;
    ASSIGN_OR_RETURN(supplier, supply.Next());
  }
}

}  // namespace resident::server
