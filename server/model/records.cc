#include "server/model/records.h"

#include <nlohmann/json.hpp>

namespace resident::server {

using Json = nlohmann::json;

// The member names of these structs are part of the stored format.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FileIdentity, place, state)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RawArray, dtype, shape, offset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reader, pid, program, command, pod)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Provenance, creator, key, labels)

// A layout is MessagePack, with a column for each field of its tensors. Columns are several times
// faster than a record for each tensor.
std::string EncodeLayout(const Layout& layout) {
  Json columns;
  const auto add = [&](const char* name, auto field) {
    Json& column = columns[name] = Json::array();
    for (const Tensor& tensor : layout.tensors) column.emplace_back(tensor.*field);
  };
  add("name", &Tensor::name);
  add("dtype", &Tensor::dtype);
  add("shape", &Tensor::shape);
  add("strides", &Tensor::strides);
  add("size", &Tensor::size);
  columns["metadata"] = layout.metadata;
  std::string bytes;
  Json::to_msgpack(columns, bytes);
  return bytes;
}

Layout DecodeLayout(const std::string& bytes) {
  const Json columns = Json::from_msgpack(bytes);
  Layout layout{.metadata = columns.at("metadata")};
  for (size_t i = 0; i < columns.at("name").size(); ++i) {
    const auto field = [&](const char* name) -> const Json& { return columns.at(name).at(i); };
    layout.Append(
        {field("name"), field("dtype"), field("shape"), field("strides"), 0, field("size")});
  }
  return layout;
}

// A sighting is MessagePack, since a path need not be UTF-8. It omits credentials, URL queries and
// proxies. Older servers ignore the fields that are written only if they are set.
std::string EncodeSighting(const Sighting& sighting, const std::set<StoredPlacement>& pinned_on) {
  const auto& [location, format, raw] = sighting.source;
  Json fields = {{"location", location.shown},
                 {"commit", location.commit},
                 {"endpoint", WithoutSecrets(location.access.endpoint)},
                 {"region", location.access.region},
                 {"cache", location.access.cache},
                 {"offline", location.access.offline},
                 {"ca_file", location.access.ca_file},
                 {"format", format},
                 {"raw", raw},
                 {"files", sighting.files},
                 {"settled", sighting.settled}};
  const Access& access = location.access;
  if (!access.addressing_style.empty()) fields["addressing_style"] = access.addressing_style;
  if (access.requester_pays) fields["requester_pays"] = true;
  if (sighting.provenance) fields["provenance"] = *sighting.provenance;
  if (!pinned_on.empty()) fields["pinned_on"] = pinned_on;
  std::string bytes;
  Json::to_msgpack(fields, bytes);
  return bytes;
}

Sighting DecodeSighting(const std::string& bytes) {
  const Json fields = Json::from_msgpack(bytes);
  Location location(fields.at("location").get<std::string>(), {.endpoint = fields.at("endpoint"),
                                                               .region = fields.at("region"),
                                                               .cache = fields.at("cache"),
                                                               .offline = fields.at("offline"),
                                                               .ca_file = fields.at("ca_file")});
  location.access.addressing_style = fields.value("addressing_style", "");
  location.access.requester_pays = fields.value("requester_pays", false);
  location.commit = fields.at("commit");
  std::optional<Provenance> provenance;
  if (fields.contains("provenance")) provenance = fields.at("provenance").get<Provenance>();
  return {{std::move(location), kFormats.at(fields.at("format")), fields.at("raw")},
          fields.at("files"),
          fields.at("settled"),
          std::move(provenance)};
}

std::set<StoredPlacement> DecodePinnedOn(const std::string& sighting) {
  return Json::from_msgpack(sighting).value("pinned_on", std::set<StoredPlacement>());
}

}  // namespace resident::server
