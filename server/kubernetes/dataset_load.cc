#include "server/kubernetes/dataset_load.h"

#include "absl/strings/escaping.h"
#include "common/quantity.h"
#include "server/config/config_file.h"
#include "server/loader/byte_source.h"
#include "server/service/make_resident.h"
#include "server/service/register.h"
#include "server/service/resolve_name.h"
#include "server/telemetry/log.h"

namespace resident::server::kubernetes {
namespace {

Result<Declaration> DeclarationOf(const Record& record) {
  const std::string text = Cat(R"({"datasets": {"dataset": )", record.declared.declaration, "}}");
  const Result<Config> config = ParseConfig("/", text);
  if (config) return config->datasets.at("dataset");
  const std::string& message = config.error().message;  // It begins with a position in `text`.
  return Reword(config.error(), message.substr(message.find(' ') + 1));
}

// The Secret's keys are the environment variables that the source's own tools read.
Result<Access> ReadCredentials(ApiClient& api, const Declared& declared, const Location& location) {
  const Result<Json> secret =
      api.Get(Cat("/api/v1/namespaces/", declared.in_namespace, "/secrets/", declared.secret));
  if (!secret) {
    return Fail(kSourceDenied, "cannot read the Secret ", Quote(declared.secret),
                ". It must exist, and a Role must let Resident get it: ", secret.error().message);
  }
  const Labels data = secret->value("data", Labels());
  const auto get = [&](std::initializer_list<const char*> keys) {
    std::string value;
    for (const char* key : keys) {
      if (data.contains(key) && absl::Base64Unescape(data.at(key), &value)) break;
    }
    return std::string(Trimmed(value));
  };
  const std::string scheme = SchemeOf(location.shown);
  Access access{.token = get({"BEARER_TOKEN"})};
  if (scheme == "hf") access = {.endpoint = get({"HF_ENDPOINT"}), .token = get({"HF_TOKEN"})};
  if (scheme == "s3") {
    access = {.endpoint = get({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}),
              .region = get({"AWS_REGION", "AWS_DEFAULT_REGION"}),
              .key_id = get({"AWS_ACCESS_KEY_ID"}),
              .secret_key = get({"AWS_SECRET_ACCESS_KEY"}),
              .token = get({"AWS_SESSION_TOKEN"}),
              .addressing_style = get({"AWS_S3_ADDRESSING_STYLE"})};
  }
  if (access != Access()) return access;
  return Fail(kSourceDenied, "the Secret ", Quote(declared.secret),
              " has no key for this source. Use AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for "
              "s3://, HF_TOKEN for hf://, or BEARER_TOKEN for https://.");
}

class DatasetLoad {
 public:
  DatasetLoad(ClusterView& cluster, TenantService& service, const Record& record,
              const CancellationToken& token)
      : cluster_(cluster), service_(service), record_(record), token_(token) {}

  Result<std::optional<HeldVersion>> Run() {
    if (!IsClusterName(service_, name_)) {
      return Fail(kDatasetDeclared, "the node has another dataset called ", Quote(name_),
                  ". Remove that with `resident rm`, or rename the Dataset.");
    }
    ASSIGN_OR_RETURN(const Declaration declaration, DeclarationOf(record_));
    const Devices& devices = service_.node.devices;
    ASSIGN_OR_RETURN(const DeviceId device, devices.Resolve(declaration.device));
    ASSIGN_OR_RETURN(placements_, devices.PlaceAll(device, HandleKind::kUnspecified));

    if (record_.loaded_revision == record_.declared.revision) {
      Result<HeldVersion> fetched = Fetch();
      // A node that cannot reach the holders must not make a new version for the whole cluster.
      if (fetched || !IsSourceError(fetched.error()) || !record_.holders.empty()) return fetched;
    }
    // This node first learns the current version's digest, so that equal bytes keep that version.
    if (!record_.holders.empty()) std::ignore = ResolveName(service_, name_);
    ASSIGN_OR_RETURN(const Claim claim, cluster_.leases.TryClaim(id_));
    if (!claim) return std::nullopt;
    RETURN_IF_ERROR(cluster_.records.Refresh(id_));
    const Records::Entry latest = cluster_.records.Find(id_);
    if (!latest || !IsStillWanted(*latest)) return std::nullopt;
    return ReadSource(declaration.source);
  }

 private:
  Result<HeldVersion> Fetch() {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, ResolveName(service_, name_));
    if (dataset->version->content->id() != record_.content) {
      return Fail(kSourceUnavailable, "no node that has version ", record_.version, " answers.");
    }
    HeldVersion held = Hold(dataset->version->content);
    for (const Placement& placement : placements_) {
      RequestState request({}, token_);
      const ReplicaQuery query{
          .device = placement.device->id(), .kind = placement.kind, .may_borrow = true};
      RETURN_IF_ERROR(FindOrLoadReplica(service_, dataset, query, request));
    }
    return held;
  }

  // The name is a copy on this node too, so that only the record says what it means.
  Result<std::optional<HeldVersion>> ReadSource(Source source) {
    if (!record_.declared.secret.empty()) {
      ASSIGN_OR_RETURN(source.location.access,
                       ReadCredentials(*cluster_.api, record_.declared, source.location));
    }
    RequestState request({}, token_);
    const RegisterCommand command{.name = name_,
                                  .source = source,
                                  .options = {.copied = true},
                                  .ends_with_caller = true,
                                  .may_borrow = true,
                                  .min_version = record_.version + 1};
    ASSIGN_OR_RETURN(const Registered registered,
                     RegisterSource(service_, service_.registry.BeginChange(name_), command,
                                    placements_, request));
    const Version& version = *registered.dataset->version;
    ASSIGN_OR_RETURN(const bool is_recorded, RecordVersion(version));
    if (!is_recorded) return std::nullopt;
    LogVersion(service_.tenant.name, name_, version.number, source.location.shown);
    return Hold(version.content);
  }

  // Returns false if the record has moved on, as it does if this node has lost its Lease.
  Result<bool> RecordVersion(const Version& version) {
    bool is_wanted = false;
    RETURN_IF_ERROR(cluster_.records.Update(id_, [&](Record& latest) {
      is_wanted = IsStillWanted(latest);
      if (!is_wanted) return;
      if (latest.content != version.content->id()) {
        latest.content = version.content->id();
        latest.version = std::max(latest.version + 1, version.number);
        latest.size = version.content->layout().size;
        latest.holders.clear();
      }
      if (!std::ranges::contains(latest.holders, cluster_.address))
        latest.holders.push_back(cluster_.address);
      latest.loaded_revision = latest.declared.revision;
      latest.failure = {};
    }));
    return is_wanted;
  }

  bool IsStillWanted(const Record& latest) const {
    return latest.declared.revision == record_.declared.revision &&
           (latest.loaded_revision != latest.declared.revision || latest.holders.empty());
  }

  HeldVersion Hold(const ContentPtr& content) const {
    return {content, placements_,
            service_.node.replicas.Retain(content, {.preloaded = placements_})};
  }

  ClusterView& cluster_;
  TenantService& service_;
  const Record& record_;
  const CancellationToken& token_;
  const std::string& name_ = record_.name;
  const std::string id_ = IdOfName(record_.tenant, record_.name);
  std::vector<Placement> placements_;
};

}  // namespace

Result<std::optional<HeldVersion>> LoadDataset(ClusterView& cluster, TenantService& service,
                                               const Record& record,
                                               const CancellationToken& token) try {
  return DatasetLoad(cluster, service, record, token).Run();
} catch (const std::exception& exception) {
  return Fail(kSystemFailed, exception.what());
}

}  // namespace resident::server::kubernetes
