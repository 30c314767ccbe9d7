#include "client/cli/output.h"

#include <google/protobuf/json/json.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "common/text.h"

namespace resident::cli {
namespace {

constexpr size_t kMaxCellSize = 4096;

size_t Width(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

void PrintTable(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], Width(Printable(row[i], kMaxCellSize)));
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Printable(row[i], kMaxCellSize);
      line.append(cell).append(widths[i] - Width(cell) + 2, ' ');
    }
    std::cout << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
}

nlohmann::ordered_json ToJson(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string text;
  const auto status = google::protobuf::json::MessageToJsonString(message, &text, options);
  if (!status.ok()) throw std::runtime_error(status.ToString());
  return nlohmann::ordered_json::parse(text);
}

void PrintJson(const nlohmann::ordered_json& json) {
  std::cout << PrintableJson(json.dump(2)) << '\n';
}

void PrintJson(const google::protobuf::Message& message) { PrintJson(ToJson(message)); }

void PrintJson(const Error& error) {
  PrintJson(nlohmann::ordered_json{{"code", error.code},
                                   {"reason", error.reason},
                                   {"message", Printable(error.message, kMaxCellSize)}});
}

void PrintError(const Error& error) {
  std::cerr << "resident: " << Printable(error.message, kMaxCellSize) << '\n';
}

std::string ShortDevice(const std::string& id) { return id.substr(0, 12); }

}  // namespace resident::cli
