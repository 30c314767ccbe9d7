#include "server/service/open_source.h"

namespace resident::server {

Result<OpenedSourcePtr> OpenSource(const TenantService& service, const Source& source,
                                   const CancellationToken& caller,
                                   const CancellationSource& reads) {
  const auto link = source.location.is_url() ? reads.CancelWith(caller) : nullptr;
  auto opened = OpenedSource::Open(source, service.options.allowlist, reads.token());
  if (!opened) return Failure(service.node.ExplainStop(opened.error()));
  return std::make_shared<const OpenedSource>(*std::move(opened));
}

Result<OpenedSourcePtr> OpenOrigin(const TenantService& service, const Dataset& dataset,
                                   const CancellationToken& caller,
                                   const CancellationSource& reads) {
  const Content& content = *dataset.version->content;
  if (dataset.options.durable) {
    ASSIGN_OR_RETURN(FilePtr file, service.blobs.Open(content));
    return std::make_shared<const OpenedSource>(
        OpenedSource::OfImage(std::move(file), content.layout().size));
  }
  ASSIGN_OR_RETURN(OpenedSourcePtr origin,
                   OpenSource(service, dataset.sighting.source, caller, reads));

  // With a digest to check them by, files that were only touched or copied still load. A copy gets
  // its digest from the node that owns the name.
  const bool has_digest = content.digest() || dataset.options.copied;
  if (origin->layout() != content.layout() ||
      (!has_digest && origin->Sight().files != dataset.sighting.files)) {
    return NoLongerTheSame(origin->source());
  }
  return origin;
}

Status CheckSource(const TenantService& service, const Source& source,
                   const CancellationToken& caller) {
  RETURN_IF_ERROR(service.CheckMayWrite());
  RETURN_IF_ERROR(OpenSource(service, source, caller, service.NewCancellation()));
  return {};
}

}  // namespace resident::server
