#include "server/rpc/messages.h"

#include <array>
#include <set>

#include "server/model/names.h"

namespace resident::server {
namespace {

constexpr size_t kMaxLabelSize = 128;
constexpr size_t kMaxCommandSize = 256;
constexpr size_t kMaxKeySize = 1024;
constexpr size_t kMaxSourceSize = 64 << 10;

Access AccessFrom(const v1::Access& access) {
  return {access.endpoint(),      access.region(),   access.key_id(),
          access.secret_key(),    access.token(),    access.hub_cache(),
          access.hub_offline(),   access.ca_file(),  access.http_proxy(),
          access.https_proxy(),   access.no_proxy(), access.addressing_style(),
          access.requester_pays()};
}

Result<Source> SourceFrom(const v1::Source& source) {
  if (source.ByteSizeLong() > kMaxSourceSize) {
    return Fail(kInvalidArgument, "a source may have at most ", ByteSize(kMaxSourceSize), ".");
  }
  if (!v1::Format_IsValid(source.format())) {
    return Fail(kInvalidArgument, "this server does not know the format ", +source.format(), ".");
  }
  if (source.has_url() && SchemeOf(source.url()).empty()) {
    return Fail(kInvalidArgument,
                "a source's url must begin with https://, http://, s3:// or hf://.");
  }
  const v1::RawArray& raw = source.raw();
  return Source{{source.has_url() ? source.url() : source.path(), AccessFrom(source.access())},
                static_cast<Format>(source.format()),
                {raw.dtype(), {raw.shape().begin(), raw.shape().end()}, raw.offset()}};
}

v1::Source ToMessage(const Source& source) {
  v1::Source message;
  *(source.location.is_url() ? message.mutable_url() : message.mutable_path()) =
      source.location.shown;
  message.set_format(static_cast<v1::Format>(source.format));
  if (source.raw == RawArray()) return message;
  message.mutable_raw()->set_dtype(source.raw.dtype);
  message.mutable_raw()->mutable_shape()->Assign(source.raw.shape.begin(), source.raw.shape.end());
  message.mutable_raw()->set_offset(source.raw.offset);
  return message;
}

v1::Reader ToMessage(const Reader& reader) {
  v1::Reader message;
  message.set_pid(reader.pid);
  message.set_program(reader.program);
  message.set_command(reader.command);
  message.set_pod(reader.pod);
  return message;
}

v1::Provenance ToMessage(const Provenance& provenance) {
  v1::Provenance message;
  *message.mutable_creator() = ToMessage(provenance.creator);
  message.set_key(provenance.key);
  message.mutable_labels()->insert(provenance.labels.begin(), provenance.labels.end());
  return message;
}

void AddReplicas(const Version& version, const TenantService& service, v1::Dataset& dataset) {
  for (const ReplicaReport& report :
       service.node.replicas.Report(*version.content, service.tenant.name)) {
    const bool is_cached = report.placement.device->is_host_cache();
    v1::Replica& replica = *(is_cached ? dataset.add_cached_replicas() : dataset.add_replicas());
    replica = ToMessage(report, version.number);
    for (const Sharer& sharer : report.sharers) {
      const std::string name = service.NameOf(sharer, report.owner);
      if (name.empty()) continue;
      v1::Sharer& message = *replica.add_shared_with();
      message.set_name(name);
      message.set_bytes(sharer.bytes);
    }
  }
}

}  // namespace

Result<HandleKind> FromMessage(v1::HandleKind kind) {
  if (v1::HandleKind_IsValid(kind)) return static_cast<HandleKind>(kind);
  return Fail(kInvalidArgument, "this server does not know the handle kind ", +kind, ".");
}

Result<RegisterCommand> FromMessage(const v1::RegisterRequest& request) {
  const Hints hints = FromMessage(request.hints());
  if (hints.private_bytes > 0) {
    return Fail(kInvalidArgument, "private_bytes is allowed only in Acquire and Reclaim.");
  }
  RegisterCommand command{.name = request.name(),
                          .device = {request.device()},
                          .options = {.pinned = request.pinned(),
                                      .priority = hints.priority,
                                      .cache_bytes = request.cache_bytes()},
                          .lazy = request.lazy(),
                          .deadline = hints.deadline,
                          .may_borrow = request.may_borrow()};
  ASSIGN_OR_RETURN(command.source, SourceFrom(request.source()));
  ASSIGN_OR_RETURN(command.options.handle_kind, FromMessage(request.handle_kind()));
  return command;
}

Result<AcquireCommand> FromMessage(const v1::AcquireRequest& request) {
  const bool has_lease = !request.lease_id().empty();
  if (!request.name().empty() + request.has_source() + has_lease != 1) {
    return Fail(kInvalidArgument,
                "the request needs either a name or a source, or else a lease_id.");
  }
  if (has_lease && (request.version() || request.publish() || !request.key().empty())) {
    return Fail(kInvalidArgument, "lease_id cannot be combined with a version, key or publish.");
  }
  const v1::Reader& reader = request.reader();
  if (std::max({request.request_id().size(), reader.program().size(), reader.pod().size()}) >
          kMaxLabelSize ||
      reader.command().size() > kMaxCommandSize) {
    return Fail(kInvalidArgument, "request_id, reader.program and reader.pod may have at most ",
                kMaxLabelSize, " bytes, and reader.command ", kMaxCommandSize, ".");
  }
  if (request.has_source() && (request.no_wait() || !request.key().empty())) {
    return Fail(kInvalidArgument, "key and no_wait require a name, not a source.");
  }
  if (request.key().size() > kMaxKeySize || (request.version() && !request.key().empty())) {
    return Fail(kInvalidArgument, "a key may have at most ", kMaxKeySize,
                " bytes, and cannot be combined with a version.");
  }
  if (request.publish() && (request.has_source() || request.version() || !request.key().empty())) {
    return Fail(kInvalidArgument, "publish cannot be combined with a source, version or key.");
  }
  if (request.gpu_bytes() && (has_lease || request.publish() || !request.key().empty() ||
                              request.handle_kind() == v1::HANDLE_KIND_CUDA_IPC)) {
    return Fail(kInvalidArgument,
                "gpu_bytes cannot be combined with a key, publish, lease_id or cuda-ipc handles.");
  }
  if (request.durable() && !request.publish() && request.key().empty()) {
    return Fail(kInvalidArgument, "durable requires a key or publish.");
  }
  AcquireCommand command{
      .query = {.name = request.name(),
                .lease = request.lease_id(),
                .version = request.version(),
                .device = {request.device()},
                .may_wait = !request.no_wait(),
                .local = request.local() || request.no_wait(),
                .may_borrow = request.may_borrow(),
                .gpu_bytes = request.gpu_bytes()},
      .terms = {.ttl = FromMilliseconds(request.ttl_ms()),
                .request_id = request.request_id(),
                .reader = {reader.pid(), reader.program(), reader.command(), reader.pod()}},
      .hints = FromMessage(request.hints()),
      .key = request.key(),
      .publish = request.publish(),
      .durable = request.durable()};
  if (!request.lifeline().empty()) command.terms.lifeline = request.lifeline();
  if (request.has_source()) {
    ASSIGN_OR_RETURN(command.query.source, SourceFrom(request.source()));
  }
  ASSIGN_OR_RETURN(command.query.kind, FromMessage(request.handle_kind()));
  return command;
}

Result<PrefetchCommand> FromMessage(const v1::PrefetchRequest& request) {
  v1::AcquireRequest acquire;
  acquire.set_name(request.name());
  if (request.has_source()) *acquire.mutable_source() = request.source();
  acquire.set_device(request.device());
  acquire.set_handle_kind(request.handle_kind());
  acquire.set_may_borrow(request.may_borrow());
  ASSIGN_OR_RETURN(AcquireCommand command, FromMessage(acquire));
  return PrefetchCommand{std::move(command.query), request.priority()};
}

Hints FromMessage(const v1::Hints& hints) {
  return {hints.priority(), FromMilliseconds(hints.deadline_ms()),
          ClampSize(hints.private_bytes())};
}

std::vector<Tensor> FromMessage(const v1::AllocateRequest& request) {
  std::vector<Tensor> tensors;
  for (const v1::Tensor& tensor : request.tensors()) {
    tensors.push_back({tensor.name(),
                       tensor.dtype(),
                       {tensor.shape().begin(), tensor.shape().end()},
                       {tensor.strides().begin(), tensor.strides().end()}});
  }
  return tensors;
}

Result<SealCommand> FromMessage(const v1::SealRequest& request) {
  SealCommand command{.metadata = {request.metadata().begin(), request.metadata().end()},
                      .samples = request.samples(),
                      .labels = {request.labels().begin(), request.labels().end()}};
  if (!request.has_digest()) return command;
  if (request.digest().algorithm() != kDigestAlgorithm) {
    return Fail(kInvalidArgument, "the digest's algorithm must be ", Quote(kDigestAlgorithm), ".");
  }
  command.digest = request.digest().hashes();
  return command;
}

ReadCommand FromMessage(const v1::ReadRequest& request) {
  ReadCommand command{request.name(), request.version(), {request.device()}};
  if (request.has_tensor()) command.tensor = request.tensor();
  return command;
}

uint64_t ClampSize(uint64_t bytes) { return std::min(bytes, uint64_t{1} << 53); }

std::optional<Duration> FromMilliseconds(uint32_t milliseconds) {
  if (milliseconds == 0) return std::nullopt;
  return std::chrono::milliseconds(milliseconds);
}

v1::Tensor ToMessage(const Tensor& tensor) {
  v1::Tensor message;
  message.set_name(tensor.name);
  message.set_dtype(tensor.dtype);
  message.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  message.mutable_strides()->Assign(tensor.strides.begin(), tensor.strides.end());
  message.set_offset(tensor.offset);
  message.set_size(tensor.size);
  return message;
}

v1::Lease ToMessage(const Grant& grant, const ReceiptSigner& signer) {
  v1::Lease lease;
  lease.set_id(grant.id.text);
  lease.set_name(grant.version->name);
  lease.set_version(grant.version->number);
  lease.set_device(grant.placement.device->id().text);
  lease.set_ttl_ms(grant.ttl.value_or(Duration()) / std::chrono::milliseconds(1));
  lease.set_role(grant.loader ? v1::ROLE_LOADER : v1::ROLE_READER);
  if (grant.receipt && grant.complete) lease.set_receipt(signer.Sign(*grant.receipt));
  return lease;
}

v1::Replica ToMessage(const ReplicaReport& report, uint64_t version) {
  v1::Replica replica;
  replica.set_id(report.id);
  replica.set_version(version);
  replica.set_device(report.placement.device->id().text);
  replica.set_handle_kind(static_cast<v1::HandleKind>(report.placement.kind));
  replica.set_state(report.loaded ? v1::REPLICA_STATE_LOADING : v1::REPLICA_STATE_RESIDENT);
  if (report.damaged) replica.set_state(v1::REPLICA_STATE_DAMAGED);
  replica.set_lease_count(report.lease_count);
  replica.set_cache_bytes(report.placement.cache_bytes);
  replica.set_gpu_bytes(report.placement.gpu_bytes);
  replica.set_paged_in_bytes(report.paged_in);
  replica.set_exclusive_bytes(report.allocated - report.shared_bytes());
  replica.set_idle_ms(report.idle_time / std::chrono::milliseconds(1));
  replica.set_rearranged(report.is_rearranged);
  replica.set_shared_bytes(report.shared_bytes());
  for (const Holder& held : report.holders) {
    v1::Holder& holder = *replica.add_holders();
    *holder.mutable_reader() = ToMessage(held.reader);
    holder.set_lapsed(held.lapsed);
  }
  return replica;
}

v1::Verdict ToMessage(const Verdict& verdict) {
  v1::Verdict message;
  *message.mutable_replica() = ToMessage(verdict.replica, verdict.version);
  message.set_damaged_bytes(verdict.damaged_bytes);
  message.set_first_damaged_offset(verdict.first_damaged_offset);
  message.set_unchecked_bytes(verdict.unchecked_bytes);
  if (!verdict.reload_error) return message;
  message.set_reload_reason(verdict.reload_error->reason);
  message.set_reload_error(Printable(verdict.reload_error->message, kMaxErrorSize));
  return message;
}

v1::Event ToMessage(const Event& event) {
  v1::Event message;
  message.set_time_ns(event.time);
  message.set_kind(static_cast<v1::EventKind>(event.kind));
  message.set_dataset(event.dataset);
  message.set_tenant(event.tenant);
  message.set_device(event.device.text);
  message.set_size(event.size);
  message.set_cause(event.cause);
  message.set_cache(event.cache);
  if (event.requester.reader) *message.mutable_reader() = ToMessage(*event.requester.reader);
  message.set_displaced_by(event.requester.dataset);
  message.set_error(event.error);
  return message;
}

v1::Dataset ToMessage(const Dataset& dataset, const TenantService& service) {
  const Version& current = *dataset.version;
  v1::Dataset message;
  message.set_name(current.name);
  message.set_version(current.number);
  if (!dataset.has_no_source()) *message.mutable_source() = ToMessage(dataset.sighting.source);
  message.set_commit(dataset.sighting.source.location.commit);
  message.set_size(current.content->layout().size);
  message.set_tensor_count(current.content->layout().tensors.size());
  message.set_handle_kind(static_cast<v1::HandleKind>(dataset.options.handle_kind));
  message.set_pinned(dataset.options.pinned);
  message.set_automatic(dataset.options.automatic);
  message.set_durable(dataset.options.durable);
  message.set_copied(dataset.options.copied);
  message.set_priority(dataset.options.priority);
  message.set_cache_bytes(dataset.options.cache_bytes);
  message.set_declared(dataset.options.declared);
  message.set_create_time_ns(dataset.made);
  message.set_model(Printable(ModelOf(dataset.sighting)));
  if (const auto& provenance = dataset.sighting.provenance) {
    *message.mutable_provenance() = ToMessage(*provenance);
  }

  for (const TenantService* owner :
       std::array<const TenantService*, 2>{&service, service.operator_service}) {
    const bool owns_it = owner && owner->contents.Find(current.content->id()) == current.content;
    if (owns_it) message.set_in_disk_cache(owner->blobs.cache().Contains(current.content->id()));
  }

  AddReplicas(current, service, message);
  std::set<const Content*> listed = {current.content.get()};
  for (const auto& weak : dataset.earlier) {
    const std::shared_ptr<const Version> old = weak.lock();
    if (old && listed.insert(old->content.get()).second) AddReplicas(*old, service, message);
  }
  return message;
}

}  // namespace resident::server
