// DatasetRecord objects, in Resident's own namespace. Every server watches them all. There is one
// for each name, and one for each download and each built dataset that nodes may share.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "server/kubernetes/objects.h"

namespace resident::server::kubernetes {

inline constexpr const char* kApiVersion = "resident.dev/v1alpha1";

// A node has these labels, with a record's label after the prefix, if it holds the data and if it
// could not load it. The chart's admission policy lets a server set no others.
inline constexpr std::string_view kHoldsPrefix = "dataset.resident.dev/";
inline constexpr std::string_view kFailedPrefix = "failed.resident.dev/";

// Each node has a place in a random order for each Dataset. So one number names the first N nodes.
using Rank = int64_t;
inline constexpr Rank kNoNodes = -1;
inline constexpr Rank kAllNodes = std::numeric_limits<Rank>::max();

// What the controller has made of a Dataset object.
struct Declared {
  // Whether the node may be selected. A Dataset with `replicas` leaves out cordoned nodes, because
  // no pod can go there.
  bool Considers(const Node& node) const {
    return node.Matches(node_selector) && (selected == kAllNodes || !node.is_cordoned);
  }

  bool operator==(const Declared&) const = default;

  std::string in_namespace;
  std::string declaration;  // In the configuration file's form, as JSON.
  std::string secret;
  std::string revision;  // It changes whenever the source must be opened again.
  Labels node_selector;
  Rank selected = kNoNodes;  // The matching nodes up to this rank keep the data resident.
  Rank admitted = kNoNodes;  // Those up to this rank may load it now.
};

// The last error of a node that was to load a Dataset.
struct LoadFailure {
  bool operator==(const LoadFailure&) const = default;

  std::string node;
  std::string reason;
  std::string message;
};

struct Record {
  // A record has at most this many holders that are known to be right.
  static constexpr size_t kMaxHolders = 8;

  static Record Parse(const Json& object);

  bool is_declared() const { return !declared.revision.empty(); }
  Rank RankOf(const std::string& node) const;
  bool operator==(const Record&) const = default;

  std::string label;                 // It reveals nothing of the tenant or the name.
  std::vector<std::string> holders;  // The addresses of some nodes that have the data.

  // Only a name has the rest.
  std::string tenant;
  std::string name;
  std::string content;
  uint64_t version = 0;
  uint64_t size = 0;
  std::string owner;  // The node on which the version was registered or published.
  Stamp made = 0;     // When that was, by the owner's clock.

  // Only a Dataset's name has the rest.
  Declared declared;
  std::string loaded_revision;  // The revision that `content` is of.
  LoadFailure failure;
};

// The names of the records, and of the Leases for loading their data.
std::string IdOfName(const std::string& tenant, const std::string& name);
std::string IdOfOrigin(const std::string& tenant, const std::string& origin);
std::string IdOfKey(const std::string& tenant, const std::string& name, const std::string& key);

// 128 bits of the text's SHA-256, in hexadecimal. A tenant cannot make it equal another's.
std::string SecureHash(std::string_view text);

// Thread-safe.
class Records : public Informer<Record> {
 public:
  Records(ApiClient& api, std::function<void()> on_change);

  // Asks the API server for the record, so that Find knows its latest version.
  Status Refresh(const std::string& id);

  // Stores what `edit` makes of the record, or of an empty one if there is none. It writes nothing
  // if `edit` changes nothing. If another write comes first, it calls `edit` again.
  Status Update(const std::string& id, const std::function<void(Record&)>& edit);

  // Does nothing if the record has changed since.
  Status Delete(const Entry& record);

 private:
  ApiClient& api_;
  const std::string path_;
};

}  // namespace resident::server::kubernetes
