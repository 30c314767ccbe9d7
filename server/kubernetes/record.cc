#include "server/kubernetes/record.h"

#include <openssl/sha.h>

#include <array>

#include "absl/strings/escaping.h"
#include "common/id.h"
#include "server/model/names.h"

namespace resident::server::kubernetes {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Declared, in_namespace, declaration, secret,
                                                revision, node_selector, selected, admitted)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LoadFailure, node, reason, message)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Record, label, holders, tenant, name, content,
                                                version, size, owner, made, declared,
                                                loaded_revision, failure)

namespace {

std::string RecordsPath(const ApiClient& api) {
  return api.OwnPath(Cat("/apis/", kApiVersion), "datasetrecords");
}

// Every server gets every write, so it leaves out the default values. An empty entry in
// managedFields keeps the API server from adding a list that would double the size.
Json ObjectOf(const std::string& id, const std::string& resource_version, const Record& record) {
  Json spec = record;
  const Json defaults = Record();
  for (const auto& [field, value] : defaults.items()) {
    if (spec.at(field) == value) spec.erase(field);
  }
  const Json metadata = {{"name", id},
                         {"resourceVersion", resource_version},
                         {"managedFields", Json::array({Json::object()})}};
  return {{"apiVersion", kApiVersion},
          {"kind", "DatasetRecord"},
          {"metadata", metadata},
          {"spec", spec}};
}

}  // namespace

Record Record::Parse(const Json& object) { return object.at("spec"); }

Rank Record::RankOf(const std::string& node) const {
  return std::stoll(SecureHash(Cat(label, "/", node)).substr(0, 12), nullptr, 16);
}

std::string IdOfName(const std::string& tenant, const std::string& name) {
  return "name-" + SecureHash(Cat(tenant, "/", name));
}

std::string IdOfOrigin(const std::string& tenant, const std::string& origin) {
  return "url-" + SecureHash(Cat(tenant, "/", origin));
}

std::string IdOfKey(const std::string& tenant, const std::string& name, const std::string& key) {
  return "key-" + SecureHash(Cat(tenant, "/", StemOf(KeyedName(name, key)), "/", key));
}

std::string SecureHash(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), hash.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(hash.data()), hash.size() / 2});
}

Records::Records(ApiClient& api, std::function<void()> on_change)
    : Informer(api, {RecordsPath(api)}, std::move(on_change)), api_(api), path_(RecordsPath(api)) {}

Status Records::Refresh(const std::string& id) {
  const Result<Json> object = api_.Get(Cat(path_, "/", id));
  if (object) Remember(*object);
  return object || object.error().Is(kNoSuchObject) ? Status() : Failure(object.error());
}

Status Records::Update(const std::string& id, const std::function<void(Record&)>& edit) {
  constexpr int kMaxTries = 5;
  for (int tries = 1;; ++tries) {
    const Entry old = Find(id);
    Record record = old ? *old : Record();
    edit(record);
    if (record == (old ? *old : Record())) return {};
    if (record.label.empty()) record.label = RandomToken();
    const Json object = ObjectOf(id, old.resource_version, record);
    const Result<Json> stored =
        old ? api_.Replace(Cat(path_, "/", id), object) : api_.Create(path_, object);
    if (stored) Remember(*stored);
    if (stored) return {};
    if (!stored.error().Is(kConflict) || tries == kMaxTries) return Failure(stored.error());
    RETURN_IF_ERROR(Refresh(id));
  }
}

Status Records::Delete(const Entry& record) {
  const Status deleted = api_.Delete(Cat(path_, "/", record.key), record.resource_version);
  return !deleted && deleted.error().Is(kConflict) ? Status() : deleted;
}

}  // namespace resident::server::kubernetes
