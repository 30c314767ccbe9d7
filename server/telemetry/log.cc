#include "server/telemetry/log.h"

#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/time/clock.h"

namespace resident::server {
namespace {

constexpr size_t kMaxTextSize = 4096;

LogFormat log_format = LogFormat::kText;

std::string_view Name(Level level) {
  return std::array{"info", "warning", "error"}[std::to_underlying(level)];
}

struct ToJson {
  nlohmann::ordered_json operator()(const std::string& text) const {
    return Printable(text, kMaxTextSize);
  }
  nlohmann::ordered_json operator()(auto number) const { return number; }
};

class LibrarySink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    const int level = std::min(std::to_underlying(entry.log_severity()), 2);
    Log(static_cast<Level>(level), "library", std::string(entry.text_message()));
  }
};

std::string_view ReasonForFreeing(ReplicaEvent::Kind kind) {
  using enum ReplicaEvent::Kind;
  if (kind == kIdle) return "it was idle";
  if (kind == kEvicted) return "it was evicted";
  if (kind == kReclaimed) return "its memory was needed";
  if (kind == kAbandoned) return "its loader left";
  if (kind == kDamaged) return "it was damaged";
  if (kind == kDuplicate) return "there is another copy";
  return "no name refers to it";
}

}  // namespace

void StartLog(LogFormat format) {
  log_format = format;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  static auto* const sink = new LibrarySink;  // gRPC's threads may log while the process exits.
  absl::AddLogSink(sink);
}

void Log(Level level, std::string_view event, std::string message, std::vector<Field> fields,
         const std::string& tenant) {
  if (!tenant.empty()) {
    message = Cat("tenant ", tenant, ": ", message);
    fields.push_back({"tenant", tenant});
  }
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  const std::string text = Printable(message, kMaxTextSize);
  std::string line = Cat(time, " ", Name(level), " ", text);
  if (log_format == LogFormat::kJson) {
    nlohmann::ordered_json record{
        {"time", time}, {"level", Name(level)}, {"event", event}, {"message", text}};
    for (const auto& [name, value] : fields) record[name] = std::visit(ToJson(), value);
    line = record.dump();
  }
  std::fputs((line + '\n').c_str(), stderr);
}

void LogFailure(std::string_view event, std::string_view prefix, const Error& error,
                std::vector<Field> fields, const std::string& tenant) {
  fields.push_back({"reason", error.reason});
  Log(Level::kWarning, event, Cat(prefix, error.message), std::move(fields), tenant);
}

void LogVersion(const std::string& tenant, const std::string& name, uint64_t version,
                const std::string& source) {
  Log(Level::kInfo, "registered",
      Cat(Quote(name), " is version ", version, ", from ",
          source.empty() ? "a client" : Quote(source)),
      {{"dataset", name}, {"version", version}, {"source", source}}, tenant);
}

void LogRemoval(const std::string& tenant, const std::string& name) {
  Log(Level::kInfo, "unregistered", Cat(Quote(name), " is unregistered"), {{"dataset", name}},
      tenant);
}

void LogDurableCopyDropped(const std::string& tenant, const std::string& name) {
  Log(Level::kWarning, "durable_copy_dropped",
      Cat(Quote(name), " was durable, and its new version is only in memory"), {{"dataset", name}},
      tenant);
}

void LogDamage(const std::string& tenant, const std::string& name, const DeviceId& device) {
  Log(Level::kError, "damaged",
      Cat("a replica of ", Quote(name), " on ", device.text, " is damaged. Restart its readers"),
      {{"dataset", name}, {"device", device.text}}, tenant);
}

void LogReplica(const ReplicaEvent& event) {
  using enum ReplicaEvent::Kind;
  if (event.kind == kFailed) return;  // The request that began the load logs the cause.
  const std::string what =
      Cat(Quote(event.name), " (", ByteSize(event.size), ") on ", event.device.text);
  std::vector<Field> fields = {
      {"dataset", event.name}, {"device", event.device.text}, {"bytes", event.size}};
  if (event.kind == kLoaded) {
    fields.push_back({"seconds", event.age.count()});
    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(event.age).count();
    Log(Level::kInfo, "loaded", Cat("loaded ", what, " in ", milliseconds, " ms"), fields,
        event.owner);
  } else if (event.kind == kAdopted) {
    Log(Level::kInfo, "adopted", Cat("a reader handed back ", what), fields, event.owner);
  } else {
    fields.push_back({"cause", std::string(Name(event.kind))});
    Log(Level::kInfo, "freed", Cat("freed ", what, ", because ", ReasonForFreeing(event.kind)),
        fields, event.owner);
  }
}

}  // namespace resident::server
