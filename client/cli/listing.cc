#include "client/cli/listing.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "client/cli/output.h"
#include "common/device_id.h"
#include "common/handle_kind.h"

namespace resident::cli {
namespace {

// The name of a built dataset is at most this much of the plain name, "-", and 16 digits.
constexpr size_t kMaxPlainNameSize = 64;
constexpr size_t kKeySuffixSize = 17;

void Join(v1::ListDatasetsResponse& all, const v1::ListDatasetsResponse& page) {
  all.MergeFrom(page);
}

void Join(v1::ListTensorsResponse& all, const v1::ListTensorsResponse& page) {
  all.mutable_tensors()->MergeFrom(page.tensors());
  for (const auto& [key, piece] : page.metadata()) (*all.mutable_metadata())[key] += piece;
}

template <typename Response>
Result<Response> CallPaged(Server& server, std::string_view method, auto request) {
  Response all;
  do {
    ASSIGN_OR_RETURN(const Response page, server.Call<Response>(method, request));
    request.set_page_token(page.next_page_token());
    Join(all, page);
  } while (!request.page_token().empty());
  return all;
}

bool IsBuilt(const v1::Dataset& dataset) { return dataset.automatic() && !dataset.has_source(); }

// The key is a hash of most other facts, so Differences uses it only as the last resort.
std::map<std::string, std::string> FactsOf(const v1::Dataset& dataset) {
  const auto& labels = dataset.provenance().labels();
  std::map<std::string, std::string> facts(labels.begin(), labels.end());
  facts["durable"] = dataset.durable() ? "yes" : "no";
  if (!dataset.replicas().empty()) {
    facts["device"] = ShortDevice(dataset.replicas(0).device());
    facts["handle"] = KindOf(dataset.replicas(0));
  }
  return facts;
}

}  // namespace

Result<v1::ListDatasetsResponse> ListAll(Server& server, v1::ListDatasetsRequest request) {
  return CallPaged<v1::ListDatasetsResponse>(server, "ListDatasets", std::move(request));
}

Result<v1::ListTensorsResponse> ListAll(Server& server, v1::ListTensorsRequest request) {
  return CallPaged<v1::ListTensorsResponse>(server, "ListTensors", std::move(request));
}

nlohmann::ordered_json WithoutToken(const google::protobuf::Message& pages) {
  nlohmann::ordered_json json = ToJson(pages);
  json.erase("next_page_token");
  return json;
}

std::string PlainNameOf(const v1::Dataset& dataset) {
  const std::string& name = dataset.name();
  return IsBuilt(dataset) ? name.substr(0, name.size() - kKeySuffixSize) : name;
}

bool IsEntryOf(std::string_view full_name, std::string_view name) {
  if (full_name.size() <= kKeySuffixSize) return false;
  const size_t dash = full_name.size() - kKeySuffixSize;
  const std::string_view plain = full_name.substr(0, dash);
  return full_name.find_last_not_of("0123456789abcdef") == dash && full_name[dash] == '-' &&
         (plain == name.substr(0, kMaxPlainNameSize) || plain == Cat(name, ".structure"));
}

std::vector<v1::Dataset> DatasetsCalled(const v1::ListDatasetsResponse& all,
                                        const std::string& name) {
  std::vector<v1::Dataset> entries;
  for (const v1::Dataset& dataset : all.datasets()) {
    if (dataset.name() == name) return {dataset};
    if (IsBuilt(dataset) && IsEntryOf(dataset.name(), name)) entries.push_back(dataset);
  }
  std::ranges::sort(entries, {}, &v1::Dataset::create_time_ns);
  return entries;
}

std::map<std::string, std::vector<std::string>> Differences(
    const std::vector<v1::Dataset>& entries) {
  std::map<std::string, std::vector<std::string>> facts;
  for (size_t index = 0; index < entries.size(); ++index) {
    for (const auto& [fact, value] : FactsOf(entries[index])) {
      facts.try_emplace(fact, entries.size(), "-").first->second[index] = value;
    }
  }
  // An entry that is only in a cache does not tell its device.
  std::erase_if(facts, [](const auto& fact) {
    std::set<std::string> values(fact.second.begin(), fact.second.end());
    if (fact.first == "device" || fact.first == "handle") values.erase("-");
    return values.size() <= 1;
  });
  if (!facts.empty() || entries.size() == 1) return facts;
  for (const v1::Dataset& entry : entries) facts["key"].push_back(entry.provenance().key());
  return facts;
}

std::string QualifiedName(const std::string& tenant, const std::string& name,
                          const std::string& viewer) {
  return tenant.empty() || tenant == viewer ? name : Cat(tenant, "/", name);
}

std::string KindOf(const v1::Replica& replica) {
  return std::string(Name(static_cast<HandleKind>(replica.handle_kind())));
}

std::string StateOf(const v1::Dataset& dataset, const v1::Replica& replica) {
  if (replica.state() == v1::REPLICA_STATE_LOADING) return "loading";
  if (replica.state() == v1::REPLICA_STATE_DAMAGED) return "damaged";
  if (replica.version() != dataset.version()) return "outdated";
  if (replica.device() == HostCacheId().text) return "cached";
  if (replica.cache_bytes()) return "paged";
  if (replica.gpu_bytes()) return "spilled";
  return dataset.pinned() ? "pinned" : "resident";
}

std::vector<v1::Replica> AllReplicasOf(const v1::Dataset& dataset) {
  std::vector<v1::Replica> all(dataset.replicas().begin(), dataset.replicas().end());
  all.insert(all.end(), dataset.cached_replicas().begin(), dataset.cached_replicas().end());
  return all;
}

bool HasSharing(const v1::Replica& replica) {
  return replica.shared_bytes() || replica.rearranged();
}

std::string Describe(const v1::Reader& reader) {
  const std::string& command = reader.command().empty() ? reader.program() : reader.command();
  if (reader.pid() == 0) return command.empty() ? "unnamed" : command;
  return Cat(command, " (pid ", reader.pid(), reader.pod().empty() ? "" : ", pod ", reader.pod(),
             ")");
}

std::string Describe(const v1::Device& device) {
  std::string text = Cat(ByteSize(device.resident_bytes()), " resident");
  if (device.budget_bytes()) text += Cat(" of a budget of ", ByteSize(device.budget_bytes()));
  text += Cat(", ", ByteSize(device.net_saved_bytes()), " saved by sharing");
  if (device.total_bytes()) {
    text +=
        Cat(", ", ByteSize(device.free_bytes()), " of ", ByteSize(device.total_bytes()), " free");
  }
  if (device.promised_bytes()) text += Cat(", ", ByteSize(device.promised_bytes()), " promised");
  if (device.waiting_count())
    text += Cat(", ", Count(device.waiting_count(), "request"), " waiting");
  return text;
}

std::chrono::nanoseconds TimeSince(int64_t time_ns) {
  return std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(time_ns);
}

std::string ShortDuration(std::chrono::nanoseconds time) {
  const int64_t seconds = std::max<int64_t>(time / std::chrono::seconds(1), 0);
  for (const auto& [unit, size] : {std::pair("d", 86400), {"h", 3600}, {"m", 60}}) {
    if (seconds >= 2L * size) return Cat(seconds / size, unit);
  }
  return Cat(seconds, "s");
}

}  // namespace resident::cli
