// The values that more than one part of the configuration file has.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "server/config/yaml.h"

namespace resident::server {

template <typename Number>
Result<Number> ParseNumber(const YamlNode& value, const std::string& what, const char* example) {
  ASSIGN_OR_RETURN(const std::string text, value.AsText(what));
  if (Number number = 0; absl::SimpleAtoi(text, &number)) return number;
  return value.Refuse(Quote(text), " is no ", what, ". Use a whole number, such as ", example, ".");
}

// A URL as it is, or a path, which unless it is absolute starts from `directory`.
Result<std::string> ParseLocation(const YamlNode& value, const std::string& what,
                                  const std::string& directory);

// The same without URLs.
Result<std::string> ParsePath(const YamlNode& value, const std::string& what,
                              const std::string& directory);

// Runs `parse` on each item of a list. A single value counts as a list of one.
Result<std::vector<std::string>> ParseEach(const YamlNode& value, const auto& parse) {
  std::vector<std::string> parsed;
  for (const YamlNode& item : value.AsList("").value_or(std::vector{value})) {
    ASSIGN_OR_RETURN(parsed.emplace_back(), parse(item));
  }
  return parsed;
}

// For what was made of a value's text: puts the value's place before a failure.
template <typename T>
Result<T> At(const YamlNode& value, Result<T> result) {
  if (result) return result;
  return value.Refuse(result.error().message);
}

}  // namespace resident::server
