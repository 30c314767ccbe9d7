#include "client/cli/inspect.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "client/cli/events.h"
#include "client/cli/listing.h"
#include "client/cli/output.h"

namespace resident::cli {
namespace {

Row ListHeading() {
  return {"NAME",   "VERSION", "SIZE",  "STATE",  "DEVICE",
          "HANDLE", "READERS", "ALONE", "SHARED", "WITH"};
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

// The last three columns are printed only if some replica shares memory, and the notes, which are
// by name, only if there is one.
void PrintListing(std::vector<Row> rows, std::map<std::string, std::string> notes = {}) {
  const size_t all = rows.front().size();
  for (Row& row : rows) row.resize(all, "-");
  const auto shares = [](const Row& row) { return row.end()[-2] != "-"; };
  if (std::ranges::none_of(rows | std::views::drop(1), shares)) {
    for (Row& row : rows) row.resize(all - 3);
  }
  std::erase_if(notes, [](const auto& entry) { return entry.second.empty(); });
  if (!notes.empty()) {
    rows.front().emplace_back("NOTE");
    for (Row& row : rows | std::views::drop(1)) row.push_back(notes[row.front()]);
  }
  PrintTable(rows);
}

// A load is no version of a name until it has succeeded. The operator also sees tenants' loads.
void AddRowIfUnlisted(const v1::Load& load, const std::string& viewer, std::vector<Row>& rows) {
  const std::string name = QualifiedName(load.tenant(), load.name(), viewer);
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

// A note says which model a row is, what tells it from other entries of its name, or why it went.
std::map<std::string, std::string> NotesOn(Server& server, const v1::ListDatasetsResponse& all) {
  constexpr size_t kMaxFacts = 3;
  constexpr size_t kMaxValueSize = 32;
  std::map<std::string, std::string> notes;
  const auto add = [&](const v1::Dataset& dataset, const std::string& text) {
    std::string& note = notes[dataset.name()];
    if (!text.empty()) note += Cat(note.empty() ? "" : ", ", text);
  };
  const EvictionHistory history(server);
  std::map<std::string, std::vector<v1::Dataset>> groups;
  for (const v1::Dataset& dataset : all.datasets()) {
    if (dataset.automatic()) add(dataset, dataset.model());
    if (dataset.durable()) add(dataset, "durable");
    if (dataset.replicas().empty()) add(dataset, history.Explain(dataset.name()));
    if (dataset.automatic()) groups[PlainNameOf(dataset)].push_back(dataset);
  }
  for (const std::vector<v1::Dataset>& group : std::views::values(groups)) {
    if (group.size() == 1) continue;
    const auto differences = Differences(group);
    for (size_t index = 0; index < group.size(); ++index) {
      add(group[index], Cat(ShortDuration(TimeSince(group[index].create_time_ns())), " old"));
      for (const auto& [fact, values] : differences | std::views::take(kMaxFacts)) {
        if (fact == "model" || fact == "durable") continue;
        add(group[index], Cat(fact, "=", Printable(values[index], kMaxValueSize)));
      }
    }
  }
  return notes;
}

}  // namespace

Status List(Server& server, bool json) {
  ASSIGN_OR_RETURN(const auto all, ListAll(server, v1::ListDatasetsRequest()));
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
  PrintListing(rows, NotesOn(server, all));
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
    if (node.error().empty()) all = ListAll(server, request);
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

}  // namespace resident::cli
