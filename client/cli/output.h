// What the commands print on standard output.
#pragma once

#include <google/protobuf/message.h>

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace resident::cli {

using Row = std::vector<std::string>;

// Prints aligned columns. The cells may be users' text.
void PrintTable(const std::vector<Row>& rows);

// With the field names of the proto, every field present, and numbers as numbers.
nlohmann::ordered_json ToJson(const google::protobuf::Message& message);

void PrintJson(const nlohmann::ordered_json& json);
void PrintJson(const google::protobuf::Message& message);

// The start of a GPU's UUID, which is enough for a person and for --device.
std::string ShortDevice(const std::string& id);

}  // namespace resident::cli
