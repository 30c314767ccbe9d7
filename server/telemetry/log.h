// The server's log: one line an event, on standard error. docs/monitoring.md lists the events and
// their fields, which are public. Thread-safe.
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

// Call it once, before any thread starts. What gRPC logs then comes here too.
void StartLog(LogFormat format);

// `message` says it all, for a person. The fields repeat its facts, for a program.
void Log(Level level, std::string_view event, std::string_view message,
         const std::vector<Field>& fields = {});

// The same for what one tenant has done, or the operator.
void LogFor(const std::string& tenant, Level level, std::string_view event,
            std::string_view message, std::vector<Field> fields);

void LogFailure(std::string_view event, std::string_view preface, const Error& error,
                std::vector<Field> fields = {}, const std::string& tenant = "");

// `source` is empty if a client loaded it.
void LogVersion(const std::string& tenant, const std::string& name, uint64_t version,
                const std::string& source);
void LogRemoval(const std::string& tenant, const std::string& name);
void LogDurableCopyDropped(const std::string& tenant, const std::string& name);
void LogDamage(const std::string& tenant, const std::string& name, const DeviceId& device);
void LogReplica(const ReplicaEvent& event);

}  // namespace resident::server
