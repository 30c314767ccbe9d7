// A YAML file as a tree whose nodes know their line and column, so that errors can point at them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "common/error.h"

namespace resident::server {

// Each As function fails for a node of another kind, with a message that calls the node `what`.
class YamlNode {
 public:
  using Entries = std::vector<std::pair<YamlNode, YamlNode>>;

  // Returns the root of the one document that `text` must hold. `file` is its absolute path.
  static Result<YamlNode> Parse(const std::string& file, std::string_view text);

  bool is_mapping() const;

  // Returns the text of a node that is a mapping's key.
  std::string key() const;

  // Fails unless every key is text and appears once.
  Result<Entries> AsMapping(std::string_view what) const;

  Result<std::vector<YamlNode>> AsList(std::string_view what) const;
  Result<std::string> AsText(std::string_view what) const;
  Result<bool> AsBool(std::string_view what) const;
  Result<uint64_t> AsSize(std::string_view what) const;

  template <typename Number>
  Result<Number> AsNumber(std::string_view what, const char* example) const {
    ASSIGN_OR_RETURN(const std::string text, AsText(what));
    if (Number number = 0; absl::SimpleAtoi(text, &number)) return number;
    return Invalid(Quote(text), " is not a valid ", what, ". Use a whole number, such as ", example,
                   ".");
  }

  // Returns an absolute path. A relative path starts from the YAML file's directory.
  Result<std::string> AsPath(std::string_view what) const;

  // Returns a URL unchanged, and a path as AsPath does.
  Result<std::string> AsPathOrUrl(std::string_view what) const;

  // Calls `parse` for each item of a list. A single value counts as a list of one.
  Result<std::vector<std::string>> ParseEach(const auto& parse) const {
    std::vector<std::string> parsed;
    for (const YamlNode& item : AsList("").value_or(std::vector{*this})) {
      ASSIGN_OR_RETURN(parsed.emplace_back(), parse(item));
    }
    return parsed;
  }

  // Returns a failure whose message begins with the node's position, "FILE:LINE:COLUMN: ".
  Failure Invalid(const auto&... why) const { return Fail(kInvalidArgument, Position(), why...); }

  // Returns `result`. If it is a failure, puts the node's position before its message.
  template <typename T>
  Result<T> WithPosition(Result<T> result) const {
    if (result) return result;
    return Invalid(result.error().message);
  }

 private:
  struct Document;

  YamlNode(std::shared_ptr<Document> document, int index)
      : document_(std::move(document)), index_(index) {}

  bool is_null() const;
  std::string Position() const;

  std::shared_ptr<Document> document_;
  int index_;
};

}  // namespace resident::server
