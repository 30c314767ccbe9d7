#include "server/kubernetes/dataset_object.h"

namespace resident::server::kubernetes {
namespace {

Json ReadyConditionOf(const DatasetObject& dataset) {
  const Json conditions = dataset.status.value("conditions", Json::array());
  return conditions.empty() ? Json::object() : conditions.front();
}

// A null value removes a field in a merge patch.
Json PatchFor(const DatasetObject& dataset, const DatasetStatus& status) {
  const Json old = ReadyConditionOf(dataset);
  const std::string truth = status.is_ready() ? "True" : "False";
  const Json condition = {
      {"type", "Ready"},
      {"status", truth},
      {"reason", status.reason},
      {"message", status.message},
      {"observedGeneration", dataset.generation},
      {"lastTransitionTime",
       old.value("status", "") == truth ? old.value("lastTransitionTime", "") : TimestampNow()}};
  const Record* record = status.record;
  const bool has_version = record && !record->content.empty();
  return {{"conditions", Json::array({condition})},
          {"nodeLabel", record ? Json(Cat(kHoldsPrefix, record->label)) : Json()},
          {"version", has_version ? Json(record->version) : Json()},
          {"bytes", has_version ? Json(record->size) : Json()},
          {"size", has_version ? Json(Cat(ByteSize(record->size))) : Json()},
          {"readyNodes", status.ready_nodes},
          {"desiredNodes", status.desired_nodes}};
}

Json EventFor(const DatasetObject& dataset, const DatasetStatus& status) {
  const Json subject = {{"apiVersion", kApiVersion},
                        {"kind", "Dataset"},
                        {"namespace", dataset.in_namespace},
                        {"name", dataset.name},
                        {"uid", dataset.uid}};
  return {{"metadata", {{"generateName", dataset.name + "-"}}},
          {"involvedObject", subject},
          {"type", status.is_failure ? "Warning" : "Normal"},
          {"reason", status.reason},
          {"message", status.message},
          {"source", {{"component", "resident-controller"}}},
          {"firstTimestamp", TimestampNow()},
          {"lastTimestamp", TimestampNow()},
          {"count", 1}};
}

}  // namespace

Watcher::Collection DatasetObject::Collection() {
  return {.path = Cat("/apis/", kApiVersion, "/datasets"), .spans_namespaces = true};
}

DatasetObject DatasetObject::Parse(const Json& object) {
  const Json& metadata = object.at("metadata");
  const Json& spec = object.at("spec");
  DatasetObject dataset{metadata.at("namespace"), metadata.at("name"), metadata.at("uid"),
                        metadata.at("creationTimestamp"), metadata.at("generation")};
  if (spec.contains("replicas")) dataset.replicas = spec.at("replicas").get<size_t>();
  dataset.status = object.value("status", Json::object());

  Json declaration = Json::object();
  for (const char* field : {"source", "format", "dtype", "shape", "offset"}) {
    if (spec.contains(field)) declaration[field] = spec.at(field);
  }
  Declared& declared = dataset.declared;
  declared.in_namespace = dataset.in_namespace;
  declared.secret = spec.value("secretRef", Json::object()).value("name", "");
  declared.revision =
      SecureHash(TextOf({dataset.uid, declaration, declared.secret, spec.value("refresh", "")}));
  declared.node_selector = spec.value("nodeSelector", Labels());
  declaration["device"] = spec.value("device", "all");
  declared.declaration = TextOf(declaration);
  return dataset;
}

Status WriteStatus(ApiClient& api, Informer<DatasetObject>& datasets, const DatasetObject& dataset,
                   const DatasetStatus& status) {
  const Json patch = PatchFor(dataset, status);
  Json patched = dataset.status;
  patched.merge_patch(patch);
  if (patched == dataset.status) return {};

  const std::string scope = Cat("/namespaces/", dataset.in_namespace);
  const Result<Json> stored =
      api.MergePatch(Cat("/apis/", kApiVersion, scope, "/datasets/", dataset.name, "/status"),
                     {{"status", patch}});
  if (!stored) return stored.error().Is(kNoSuchObject) ? Status() : Failure(stored.error());
  datasets.Remember(*stored);
  if (ReadyConditionOf(dataset).value("reason", "") == status.reason) return {};
  RETURN_IF_ERROR(api.Create(Cat("/api/v1", scope, "/events"), EventFor(dataset, status)));
  return {};
}

}  // namespace resident::server::kubernetes
