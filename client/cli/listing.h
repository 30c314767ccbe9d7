// Fetches the server's lists, and describes their entries for a person.
#pragma once

#include <chrono>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "client/cli/server.h"

namespace resident::cli {

// Each of these requests every page, and merges the pages into one response.
Result<v1::ListDatasetsResponse> ListAll(Server& server, v1::ListDatasetsRequest request);
Result<v1::ListTensorsResponse> ListAll(Server& server, v1::ListTensorsRequest request);

nlohmann::ordered_json WithoutToken(const google::protobuf::Message& pages);

// The name that a program gave to get_or_create or share, without the suffix for its key. For any
// other dataset it is the name itself.
std::string PlainNameOf(const v1::Dataset& dataset);

// Whether `name` is the plain name of the built dataset `full_name`, or of the model that it is the
// structure of.
bool IsEntryOf(std::string_view full_name, std::string_view name);

// The dataset called `name` or, if there is none, the entries that were built under it.
std::vector<v1::Dataset> DatasetsCalled(const v1::ListDatasetsResponse& all,
                                        const std::string& name);

// The facts in which entries of one name differ, each with one value for each entry.
std::map<std::string, std::vector<std::string>> Differences(
    const std::vector<v1::Dataset>& entries);

// The replicas on devices, and then those in the host cache.
std::vector<v1::Replica> AllReplicasOf(const v1::Dataset& dataset);

// Returns "TENANT/NAME" for another tenant's dataset than the viewer's, and otherwise the name.
std::string QualifiedName(const std::string& tenant, const std::string& name,
                          const std::string& viewer);

std::string KindOf(const v1::Replica& replica);
std::string StateOf(const v1::Dataset& dataset, const v1::Replica& replica);

// A rearranged replica may hold more than its size, even when it shares with no other.
bool HasSharing(const v1::Replica& replica);

// Returns text such as "python train.py (pid 7, pod team/train-0)".
std::string Describe(const v1::Reader& reader);

// Returns text such as "15.0 GiB resident, 45.0 GiB saved by sharing, 63.7 GiB of 79.6 GiB free".
std::string Describe(const v1::Device& device);

std::chrono::nanoseconds TimeSince(int64_t time_ns);

// Returns a rounded duration, such as "40s", "3m", "5h" or "12d".
std::string ShortDuration(std::chrono::nanoseconds time);

}  // namespace resident::cli
