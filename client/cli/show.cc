#include "client/cli/show.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "client/cli/events.h"
#include "client/cli/listing.h"
#include "client/cli/output.h"

namespace resident::cli {
namespace {

void AddOrigin(const v1::Dataset& dataset, std::vector<Row>& rows) {
  const v1::Provenance& provenance = dataset.provenance();
  std::map<std::string, std::string> labels(provenance.labels().begin(), provenance.labels().end());
  if (!dataset.model().empty()) labels["model"] = dataset.model();
  for (const auto& [label, heading] : {std::pair("model", "Model"),
                                       {"revision", "Revision"},
                                       {"dtype", "Dtype"},
                                       {"builder", "Builder"}}) {
    if (const auto entry = labels.extract(label)) rows.push_back({heading, entry.mapped()});
  }
  if (dataset.create_time_ns()) {
    rows.push_back({"Created", Cat(ShortDuration(TimeSince(dataset.create_time_ns())), " ago")});
  }
  if (dataset.has_provenance()) rows.push_back({"Creator", Describe(provenance.creator())});
  if (!provenance.key().empty()) rows.push_back({"Key", provenance.key()});
  for (const auto& [name, value] : labels) rows.push_back({"Label", Cat(name, " = ", value)});
}

void PrintSummary(const v1::Dataset& dataset, const v1::ListTensorsResponse& contents,
                  const std::string& why_gone) {
  std::vector<Row> rows = {
      {"Name", dataset.name()},
      {"Version", Cat(dataset.version())},
      {"Source", dataset.has_source() ? dataset.source().path() + dataset.source().url()
                                      : Cat(dataset.automatic() ? "built by a client" : "a client",
                                            dataset.durable() ? ", kept on disk" : "")},
      {"Size", ByteSize(dataset.size())}};
  AddOrigin(dataset, rows);
  if (!dataset.commit().empty()) rows.push_back({"Commit", dataset.commit()});
  if (dataset.priority()) rows.push_back({"Priority", Cat(dataset.priority())});
  if (dataset.cache_bytes()) rows.push_back({"Cache", ByteSize(dataset.cache_bytes())});
  if (dataset.copied()) rows.push_back({"Copied", "from another node"});
  if (dataset.in_disk_cache()) rows.push_back({"Cached", "on disk"});
  if (dataset.declared()) rows.push_back({"Declared", "in the server's configuration file"});
  if (!why_gone.empty()) rows.push_back({"Absent", why_gone});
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
      rows.push_back(
          {"  Reader", Cat(Describe(holder.reader()), holder.lapsed() ? ", lapsed" : "")});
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

// Prints the entries, and then for each group of one plain name what tells its entries apart.
void PrintEntries(const std::vector<v1::Dataset>& entries) {
  std::vector<Row> rows = {{"ENTRY", "SIZE", "READERS", "CREATED", "CREATOR"}};
  std::map<std::string, std::vector<v1::Dataset>> groups;
  for (const v1::Dataset& entry : entries) {
    uint32_t readers = 0;
    for (const v1::Replica& replica : AllReplicasOf(entry)) readers += replica.lease_count();
    rows.push_back({entry.name(), ByteSize(entry.size()), Cat(readers),
                    Cat(ShortDuration(TimeSince(entry.create_time_ns())), " ago"),
                    Describe(entry.provenance().creator())});
    groups[PlainNameOf(entry)].push_back(entry);
  }
  PrintTable(rows);
  for (const auto& [name, group] : groups) {
    if (group.size() == 1) continue;
    std::cout << "\nThe entries of " << name << " differ in:\n";
    rows.clear();
    for (const auto& [fact, values] : Differences(group)) {
      for (size_t index = 0; index < group.size(); ++index) {
        rows.push_back({index == 0 ? "  " + fact : "", group[index].name(), values[index]});
      }
    }
    PrintTable(rows);
  }
}

Status ShowDataset(Server& server, const v1::GetDatasetResponse& found, bool json) {
  const v1::Dataset& dataset = found.dataset();
  v1::ListTensorsRequest list;
  list.set_name(dataset.name());
  list.set_version(dataset.version());
  ASSIGN_OR_RETURN(const auto contents, ListAll(server, list));
  if (json) {
    nlohmann::ordered_json both = ToJson(found);
    both.update(WithoutToken(contents));
    PrintJson(both);
    return {};
  }
  PrintSummary(dataset, contents,
               dataset.replicas().empty() ? EvictionHistory(server).Explain(dataset.name()) : "");
  std::cout << '\n';
  PrintTensors(contents);
  return {};
}

}  // namespace

Status Show(Server& server, const std::string& name, bool json) {
  v1::GetDatasetRequest get;
  get.set_name(name);
  const Result<v1::GetDatasetResponse> found =
      server.Call<v1::GetDatasetResponse>("GetDataset", get);
  if (found) return ShowDataset(server, *found, json);
  if (!found.error().Is(kDatasetNotFound)) return Failure(found.error());

  ASSIGN_OR_RETURN(const auto all, ListAll(server, v1::ListDatasetsRequest()));
  const std::vector<v1::Dataset> entries = DatasetsCalled(all, name);
  if (entries.empty()) {
    const std::string why_gone = EvictionHistory(server).Explain(name);
    if (why_gone.empty()) return Failure(found.error());
    return Reword(found.error(), "no dataset is called ", Quote(name), " any more: ", why_gone,
                  ".");
  }
  if (json) {
    v1::ListDatasetsResponse listed;
    listed.mutable_datasets()->Assign(entries.begin(), entries.end());
    PrintJson(WithoutToken(listed));
  } else if (entries.size() == 1) {
    v1::GetDatasetResponse only;
    *only.mutable_dataset() = entries.front();
    return ShowDataset(server, only, json);
  } else {
    PrintEntries(entries);
  }
  return {};
}

}  // namespace resident::cli
