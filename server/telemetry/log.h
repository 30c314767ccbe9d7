// The server's log: one line for each event, on standard error. docs/monitoring.md lists the events
// and their fields, which are public. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/error.h"
#include "server/replica/replica_event.h"

namespace resident::server {

enum class LogFormat { kText, kJson };
enum class Level { kInfo, kWarning, kError };

struct Field {
  std::string_view name;
  std::variant<std::string, uint64_t, double> value;
};

// Call StartLog once, before any thread starts. It also redirects gRPC's messages to this log.
void StartLog(LogFormat format);

// `message` is the whole text for a person, and `fields` repeat its facts for a program. `tenant`
// is empty for an event of the operator or of the whole server.
void Log(Level level, std::string_view event, std::string message, std::vector<Field> fields = {},
         const std::string& tenant = "");

// Logs a warning whose message is `prefix` followed by the error's message.
void LogFailure(std::string_view event, std::string_view prefix, const Error& error,
                std::vector<Field> fields = {}, const std::string& tenant = "");

// `source` is empty if a client wrote the version.
void LogVersion(const std::string& tenant, const std::string& name, uint64_t version,
                const std::string& source);
void LogRemoval(const std::string& tenant, const std::string& name);
void LogDurableCopyDropped(const std::string& tenant, const std::string& name);
void LogDamage(const std::string& tenant, const std::string& name, const DeviceId& device);
void LogReplica(const ReplicaEvent& event);

}  // namespace resident::server
