// Prints tables and JSON on standard output, with users' text escaped.
#pragma once

#include <google/protobuf/message.h>

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "common/error.h"

namespace resident::cli {

using Row = std::vector<std::string>;

// Prints aligned columns. The cells may contain users' text.
void PrintTable(const std::vector<Row>& rows);

// Converts a message to JSON with the proto's field names, every field present, and 64-bit integers
// as numbers.
nlohmann::ordered_json ToJson(const google::protobuf::Message& message);

void PrintJson(const nlohmann::ordered_json& json);
void PrintJson(const google::protobuf::Message& message);
void PrintJson(const Error& error);

// Prints one line on standard error.
void PrintError(const Error& error);

// Returns the start of a GPU's UUID, which is enough for a person to read and for --device.
std::string ShortDevice(const std::string& id);

}  // namespace resident::cli
