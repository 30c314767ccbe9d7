#include "server/service/source_selector.h"

#include "server/service/open_source.h"
#include "server/service/replica_source.h"

namespace resident::server {
namespace {

// The failure for a dataset that a client wrote, and that is not durable.
Failure OnlyAClientCanLoad(const Dataset& dataset, std::vector<ReplicaReport> replicas) {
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

bool IsDownload(const LoadRequest& load) {
  return load.opened ? load.opened->Sight().is_download() : load.dataset->sighting.is_download();
}

// A file of the disk cache that turns out to be damaged is removed.
class DiskCacheSource final : public ByteSource {
 public:
  DiskCacheSource(TenantService& service, const LoadRequest& load)
      : service_(service), name_(load.name), content_(*load.content) {}

  Result<OpenedSourcePtr> Open() override {
    const FilePtr file = content_.digest() ? cache_.Open(content_) : nullptr;
    if (!file) return nullptr;
    return std::make_shared<const OpenedSource>(
        OpenedSource::OfImage(file, content_.layout().size));
  }

  Status Report(const Status& outcome, uint64_t /*bytes*/) override {
    if (outcome || !IsSourceError(outcome.error())) return outcome;
    cache_.Remove(content_.id());
    service_.options.on_caching_failed(
        service_.tenant, Fail(kSourceUnreadable, "removed ", Quote(name_),
                              " from the disk cache, because its file is damaged or unreadable")
                             .error());
    return {};
  }

 private:
  TenantService& service_;
  DiskCache& cache_ = service_.blobs.cache();
  const std::string& name_;
  const Content& content_;
};

PeerQuery QueryFor(const Tenant& tenant, const LoadRequest& load) {
  if (load.built) return {tenant.name, load.built->name, load.built->key};
  return {.tenant = tenant.name,
          .name = load.name,
          .content = load.content->id(),
          .origin = OriginOf(load.opened ? load.opened->Sight() : load.dataset->sighting)};
}

}  // namespace

Status CheckHasOrigin(const LoadRequest& load) {
  if (load.opened || load.built) return {};
  if (!load.dataset) {
    return Fail(kReplicaAbsent, "that version of ", Quote(load.name),
                " has no intact replica that can be copied to ", load.placement.device->id().text,
                ".");
  }
  if (load.dataset->version->content == load.content) return {};
  return Fail(kVersionNotFound, "that version of ", Quote(load.name),
              " is not resident there, and only the current one, ", load.dataset->version->number,
              ", can be loaded.");
}

// The dataset's files or URL, or its durable copy, as this node reads them.
class SourceSelector::Origin final : public ByteSource {
 public:
  Origin(SourceSelector& selector, const TenantService& service, CancellationToken caller)
      : selector_(selector), service_(service), caller_(std::move(caller)) {}

  Result<OpenedSourcePtr> Open() override {
    if (selector_.origin_failure_ || !CanBeChecked()) return nullptr;
    Result<OpenedSourcePtr> opened = TryOpen(selector_.load_);
    if (opened || selector_.load_.cancellation.token().stop_requested()) return opened;
    selector_.origin_failure_ = opened.error();
    return nullptr;
  }

  Status Report(const Status& outcome, uint64_t /*bytes*/) override {
    if (outcome || !IsSourceError(outcome.error())) return outcome;
    selector_.origin_failure_ = outcome.error();
    return {};
  }

 private:
  // Another node's path may be another file here, so it is read only with a digest to check it by.
  bool CanBeChecked() const {
    if (selector_.is_own_ || selector_.expected_digest()) return true;
    return selector_.search_ && selector_.search_->OpenThroughOwner(selector_.expected_);
  }

  Result<OpenedSourcePtr> TryOpen(const LoadRequest& load) const {
    if (load.opened) return load.opened;
    if (load.dataset->has_no_source() && !load.dataset->options.durable) {
      return OnlyAClientCanLoad(*load.dataset, service_.node.replicas.Report(*load.content));
    }
    return OpenOrigin(service_, *load.dataset, caller_, load.cancellation);
  }

  SourceSelector& selector_;
  const TenantService& service_;
  const CancellationToken caller_;
};

// Another node, which reads either its replica or the origin that it owns.
class SourceSelector::Peer final : public ByteSource {
 public:
  enum class Reads { kMemory, kMemoryIfDigestIsKnown, kOrigin };

  Peer(PeerSearch& search, ExpectedBytes& expected, Reads reads)
      : search_(search), expected_(expected), reads_(reads) {}

  Result<OpenedSourcePtr> Open() override {
    if (reads_ == Reads::kOrigin) return search_.OpenThroughOwner(expected_);
    if (reads_ == Reads::kMemoryIfDigestIsKnown && !expected_.digest()) return nullptr;
    return search_.OpenResident(expected_);
  }

  Status Report(const Status& outcome, uint64_t bytes) override {
    return search_.Report(outcome, bytes);
  }

 private:
  PeerSearch& search_;
  ExpectedBytes& expected_;
  const Reads reads_;
};

SourceSelector::SourceSelector(TenantService& service, const LoadRequest& load,
                               RequestState& request)
    : load_(load),
      is_own_(load.opened || (load.dataset && !load.dataset->options.copied)),
      expected_{*load.content} {
  if (CheckHasOrigin(load)) AddOriginAndPeers(service, request);
  sources_.insert(sources_.begin(), std::make_unique<DiskCacheSource>(service, load));

  // Reading a GPU takes a CUDA context, which a load from local files to the host does not need.
  const bool is_last = load.placement.device->is_host() && is_own_ && !IsDownload(load);
  sources_.insert(is_last ? sources_.end() : sources_.begin(), NewReplicaSource(service, load));
}

void SourceSelector::AddOriginAndPeers(TenantService& service, RequestState& request) {
  if (is_own_ || (load_.dataset && !load_.dataset->has_no_source())) {
    sources_.push_back(std::make_unique<Origin>(*this, service, request.cancellation));
  }
  NodeState& node = service.node;
  if (!node.peers) return;

  const PeerQuery query = QueryFor(service.tenant, load_);
  PeerSearch& search =
      search_.emplace(*node.peers, node.coordinator, node.load_intents, query, request.bid,
                      request.cancellation, load_.cancellation.token());
  const auto peer = [&](Peer::Reads reads) {
    return std::make_unique<Peer>(search, expected_, reads);
  };
  if (is_own_ && query.origin.empty()) {
    request.bid = node.load_intents.Place(query, LoadIntents::kWon);
    sources_.push_back(peer(Peer::Reads::kMemoryIfDigestIsKnown));
    return;
  }
  sources_.insert(sources_.begin(), peer(Peer::Reads::kMemory));
  if (!is_own_) sources_.push_back(peer(Peer::Reads::kOrigin));
}

Result<OpenedSourcePtr> SourceSelector::OpenNext() {
  for (const std::unique_ptr<ByteSource>& source : sources_) {
    ASSIGN_OR_RETURN(OpenedSourcePtr opened, source->Open());
    current_ = source.get();
    if (opened) return opened;
  }
  RETURN_IF_ERROR(CheckNotCancelled(load_.cancellation.token()));
  RETURN_IF_ERROR(CheckHasOrigin(load_));
  if (is_own_ && origin_failure_) return Failure(*origin_failure_);
  return Fail(kSourceUnavailable, "no node can supply ", Quote(load_.name), ".",
              search_ ? search_->DescribeFailures() : "",
              origin_failure_ ? " Its origin failed here: " + origin_failure_->message : "",
              " See `resident ls --cluster`.");
}

}  // namespace resident::server
