#include "client/cli/inspect.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "client/cli/output.h"
#include "common/device_id.h"
#include "common/handle_kind.h"

namespace resident::cli {
namespace {

void Join(v1::ListDatasetsResponse& all, const v1::ListDatasetsResponse& page) {
  all.MergeFrom(page);
}

void Join(v1::ListTensorsResponse& all, const v1::ListTensorsResponse& page) {
  all.mutable_tensors()->MergeFrom(page.tensors());
  for (const auto& [key, piece] : page.metadata()) (*all.mutable_metadata())[key] += piece;
}

// Requests every page, and merges the pages into one response.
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

nlohmann::ordered_json WithoutToken(const google::protobuf::Message& pages) {
  nlohmann::ordered_json json = ToJson(pages);
  json.erase("next_page_token");
  return json;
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

Row ListHeading() {
  return {"NAME",   "VERSION", "SIZE",  "STATE",  "DEVICE",
          "HANDLE", "READERS", "ALONE", "SHARED", "WITH"};
}

// A rearranged replica may hold more than its size, even when it shares with no other.
bool HasSharing(const v1::Replica& replica) {
  return replica.shared_bytes() || replica.rearranged();
}

std::string SharersOf(const v1::Replica& replica) {
  constexpr size_t kListed = 2;
  std::set<std::string> names;
  for (const v1::Sharer& sharer : replica.shared_with()) names.insert(sharer.name());
  std::string text;
  for (const std::string& name : names | std::views::take(kListed)) {
    text += Cat(text.empty() ? "" : ", ", name);
  }
  return text.empty() ? "-" : Cat(text, names.size() > kListed ? " and others" : "");
}

void AddRows(const v1::Dataset& dataset, std::vector<Row>& rows) {
  const std::string size = ByteSize(dataset.size());
  const std::vector<v1::Replica> replicas = AllReplicasOf(dataset);
  if (!dataset.in_disk_cache() &&
      !std::ranges::contains(replicas, dataset.version(), &v1::Replica::version)) {
    rows.push_back({dataset.name(), Cat(dataset.version()), size, "absent", "-", "-", "0"});
  }
  for (const v1::Replica& replica : replicas) {
    rows.push_back({dataset.name(), Cat(replica.version()),
                    replica.version() == dataset.version() ? size : "-", StateOf(dataset, replica),
                    ShortDevice(replica.device()), KindOf(replica), Cat(replica.lease_count()),
                    ByteSize(replica.exclusive_bytes()),
                    HasSharing(replica) ? ByteSize(replica.shared_bytes()) : "-",
                    SharersOf(replica)});
  }
  if (dataset.in_disk_cache()) {
    rows.push_back(
        {dataset.name(), Cat(dataset.version()), size, "cached", "disk-cache", "-", "0"});
  }
}

// The last three columns are printed only if some replica shares memory.
void PrintListing(std::vector<Row> rows) {
  const size_t all = rows.front().size();
  for (Row& row : rows) row.resize(all, "-");
  const auto shares = [](const Row& row) { return row.end()[-2] != "-"; };
  if (std::ranges::none_of(rows | std::views::drop(1), shares)) {
    for (Row& row : rows) row.resize(all - 3);
  }
  PrintTable(rows);
}

// A load is no version of a name until it has succeeded. The operator also sees tenants' loads.
void AddRowIfUnlisted(const v1::Load& load, const std::string& viewer, std::vector<Row>& rows) {
  const bool is_anothers = !load.tenant().empty() && load.tenant() != viewer;
  const std::string name = is_anothers ? Cat(load.tenant(), "/", load.name()) : load.name();
  const Row row = {name, "-", ByteSize(load.size()), "loading", ShortDevice(load.device()),
                   "-",  "0"};
  const auto identity = [](const Row& of) {
    return std::tie(of[0], of[3], of[4]);
  };  // Name, state, device.
  if (!std::ranges::contains(rows, identity(row), identity)) rows.push_back(row);
}

void PrintTenants(const v1::GetStatusResponse& status) {
  std::vector<Row> rows = {{"TENANT", "RESIDENT", "IDLE", "PROMISED", "LEASES", "METADATA",
                            "DURABLE", "HOST-CACHE", "DISK-CACHE"}};
  for (const v1::TenantUsage& tenant : status.tenants()) {
    rows.push_back({tenant.name(), ByteSize(tenant.resident_bytes()), ByteSize(tenant.idle_bytes()),
                    ByteSize(tenant.promised_bytes()), Cat(tenant.lease_count()),
                    ByteSize(tenant.metadata_bytes()), ByteSize(tenant.durable_bytes()),
                    ByteSize(tenant.host_cache_bytes()), ByteSize(tenant.disk_cache_bytes())});
  }
  std::cout << '\n';
  PrintTable(rows);
}

void PrintSummary(const v1::Dataset& dataset, const v1::ListTensorsResponse& contents) {
  std::vector<Row> rows = {
      {"Name", dataset.name()},
      {"Version", Cat(dataset.version())},
      {"Source", dataset.has_source() ? dataset.source().path() + dataset.source().url()
                                      : Cat("a client", dataset.durable() ? ", kept on disk" : "")},
      {"Size", ByteSize(dataset.size())}};
  if (!dataset.commit().empty()) rows.push_back({"Commit", dataset.commit()});
  if (dataset.priority()) rows.push_back({"Priority", Cat(dataset.priority())});
  if (dataset.cache_bytes()) rows.push_back({"Cache", ByteSize(dataset.cache_bytes())});
  if (dataset.copied()) rows.push_back({"Copied", "from another node"});
  if (dataset.in_disk_cache()) rows.push_back({"Cached", "on disk"});
  if (dataset.declared()) rows.push_back({"Declared", "in the server's configuration file"});
  for (const v1::Replica& replica : AllReplicasOf(dataset)) {
    rows.push_back({"Replica", Cat("version ", replica.version(), ", ", StateOf(dataset, replica),
                                   " on ", replica.device(), ", ", KindOf(replica), ", ",
                                   Count(replica.lease_count(), "reader"))});
    if (replica.cache_bytes()) {
      rows.push_back({"  Cache", Cat(ByteSize(replica.cache_bytes()), ", ",
                                     ByteSize(replica.paged_in_bytes()), " read so far")});
    }
    if (replica.gpu_bytes()) rows.push_back({"  On the GPU", ByteSize(replica.gpu_bytes())});
    if (HasSharing(replica)) {
      rows.push_back({"  Memory", Cat(ByteSize(replica.exclusive_bytes()), " alone, ",
                                      ByteSize(replica.shared_bytes()), " shared",
                                      replica.rearranged() ? ", rearranged" : "")});
    }
    for (const v1::Sharer& sharer : replica.shared_with()) {
      const bool is_own = sharer.name() == dataset.name();
      rows.push_back({"  Shares", Cat(ByteSize(sharer.bytes()), " with ",
                                      is_own ? "another version" : sharer.name())});
    }
    for (const v1::Holder& holder : replica.holders()) {
      const v1::Reader& reader = holder.reader();
      rows.push_back(
          {"  Reader",
           Cat(reader.pid() ? Cat(reader.program(), " (pid ", reader.pid(), ")") : "unnamed",
               holder.lapsed() ? ", lapsed" : "")});
    }
  }
  const std::map<std::string, std::string> sorted(contents.metadata().begin(),
                                                  contents.metadata().end());
  for (const auto& [key, value] : sorted) {
    rows.push_back({"Metadata", Cat(Printable(key, 80), " = ", Printable(value, 80))});
  }
  PrintTable(rows);
}

void PrintTensors(const v1::ListTensorsResponse& contents) {
  std::vector<Row> rows = {{"TENSOR", "DTYPE", "SHAPE", "SIZE"}};
  for (const v1::Tensor& tensor : contents.tensors()) {
    std::string shape;
    for (const int64_t length : tensor.shape()) shape += Cat(shape.empty() ? "" : ", ", length);
    rows.push_back({tensor.name(), tensor.dtype(), Cat("[", shape, "]"), ByteSize(tensor.size())});
  }
  PrintTable(rows);
}

}  // namespace

Status List(Server& server, bool json) {
  ASSIGN_OR_RETURN(const auto all, CallPaged<v1::ListDatasetsResponse>(server, "ListDatasets",
                                                                       v1::ListDatasetsRequest()));
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, server.GetStatus());
  if (json) {
    nlohmann::ordered_json listing = WithoutToken(all);
    listing["devices"] = ToJson(status)["devices"];
    if (status.has_host_cache()) listing["host_cache"] = ToJson(status.host_cache());
    if (status.disk_cache_limit_bytes()) {
      for (const char* key : {"disk_cache_bytes", "disk_cache_limit_bytes"}) {
        listing[key] = ToJson(status)[key];
      }
    }
    if (!status.tenants().empty()) listing["tenants"] = ToJson(status)["tenants"];
    if (!status.loads().empty()) listing["loads"] = ToJson(status)["loads"];
    PrintJson(listing);
    return {};
  }
  std::vector<Row> rows = {ListHeading()};
  for (const v1::Dataset& dataset : all.datasets()) AddRows(dataset, rows);
  for (const v1::Load& load : status.loads()) AddRowIfUnlisted(load, status.tenant(), rows);
  PrintListing(rows);
  const char* gap = "\n";
  for (const v1::Device& device : status.devices()) {
    if (!device.resident_bytes() && !device.promised_bytes() && !device.waiting_count()) continue;
    std::cout << std::exchange(gap, "") << ShortDevice(device.id()) << ": " << Describe(device)
              << '\n';
  }
  if (const v1::Device& cache = status.host_cache();
      cache.resident_bytes() || cache.waiting_count()) {
    std::cout << std::exchange(gap, "") << cache.id() << ": " << Describe(cache) << '\n';
  }
  if (status.disk_cache_limit_bytes()) {
    std::cout << gap << "disk-cache: " << ByteSize(status.disk_cache_bytes()) << " of "
              << ByteSize(status.disk_cache_limit_bytes()) << '\n';
  }
  if (status.tenant().empty() && !status.tenants().empty()) PrintTenants(status);
  return {};
}

// A node that does not answer is listed, but does not fail the command.
Status ListCluster(Server& server, bool json) {
  ASSIGN_OR_RETURN(auto cluster,
                   server.Call<v1::ListNodesResponse>("ListNodes", v1::ListNodesRequest()));
  std::ranges::sort(*cluster.mutable_nodes(), {},
                    [](const v1::Node& node) { return std::pair(node.name(), node.address()); });
  nlohmann::ordered_json nodes = nlohmann::ordered_json::array();
  std::vector<Row> rows = {ListHeading()};
  rows[0].insert(rows[0].begin() + 1, "NODE");
  std::string absent;
  for (v1::Node& node : *cluster.mutable_nodes()) {
    v1::ListDatasetsRequest request;
    request.set_node(node.address());
    Result<v1::ListDatasetsResponse> all;
    if (node.error().empty())
      all = CallPaged<v1::ListDatasetsResponse>(server, "ListDatasets", request);
    if (!all) node.set_error(all.error().message);
    if (!node.error().empty())
      absent += Cat("\n", Printable(node.address()), " does not answer: ", Printable(node.error()));
    const v1::ListDatasetsResponse found = all.value_or(v1::ListDatasetsResponse());
    nodes.emplace_back(ToJson(node)).update(WithoutToken(found));
    const size_t first = rows.size();
    for (const v1::Dataset& dataset : found.datasets()) AddRows(dataset, rows);
    for (Row& row : rows | std::views::drop(first)) row.insert(row.begin() + 1, node.name());
  }
  if (json) {
    PrintJson(nlohmann::ordered_json{{"nodes", std::move(nodes)}});
    return {};
  }
  std::ranges::stable_sort(rows | std::views::drop(1), {},
                           [](const Row& row) -> const std::string& { return row[0]; });
  PrintListing(rows);
  if (!absent.empty()) std::cout << absent << '\n';
  return {};
}

Status Show(Server& server, const std::string& name, bool json) {
  v1::GetDatasetRequest get;
  get.set_name(name);
  ASSIGN_OR_RETURN(const auto found, server.Call<v1::GetDatasetResponse>("GetDataset", get));
  v1::ListTensorsRequest list;
  list.set_name(name);
  list.set_version(found.dataset().version());
  ASSIGN_OR_RETURN(const auto contents,
                   CallPaged<v1::ListTensorsResponse>(server, "ListTensors", list));
  if (json) {
    nlohmann::ordered_json both = ToJson(found);
    both.update(WithoutToken(contents));
    PrintJson(both);
  } else {
    PrintSummary(found.dataset(), contents);
    std::cout << '\n';
    PrintTensors(contents);
  }
  return {};
}

Status Print(Server& server, v1::ReadRequest request) {
  if (isatty(STDOUT_FILENO)) {
    return Fail(kInvalidArgument,
                "the bytes would garble the terminal. Send them to a file or pipe.");
  }
  ASSIGN_OR_RETURN(*request.mutable_device(), server.DeviceFor(request.device()));
  ASSIGN_OR_RETURN(const auto session, server.client().Connect(kNoDeadline));
  return session->Stream(
      "Read", request.SerializeAsString(), kNoDeadline, [](std::string_view message) -> Status {
        ASSIGN_OR_RETURN(const auto response, Server::Parse<v1::ReadResponse>(message));
        if (!(std::cout << response.data())) return SystemFailure("writing the output");
        return {};
      });
}

std::string Describe(const v1::Device& device) {
  std::string text = Cat(ByteSize(device.resident_bytes()), " resident");
  if (device.budget_bytes()) text += Cat(" of a budget of ", ByteSize(device.budget_bytes()));
  text += Cat(", ", ByteSize(device.saved_bytes()), " saved by sharing");
  if (device.total_bytes()) {
    text +=
        Cat(", ", ByteSize(device.free_bytes()), " of ", ByteSize(device.total_bytes()), " free");
  }
  if (device.promised_bytes()) text += Cat(", ", ByteSize(device.promised_bytes()), " promised");
  if (device.waiting_count())
    text += Cat(", ", Count(device.waiting_count(), "request"), " waiting");
  return text;
}

}  // namespace resident::cli
