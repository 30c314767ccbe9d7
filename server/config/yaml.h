// A YAML file as a tree whose nodes know their place, for messages that point at it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/error.h"

namespace resident::server {

class YamlNode {
 public:
  using Entries = std::vector<std::pair<YamlNode, YamlNode>>;

  // The root of the one document that `text` must hold. `file` is for messages.
  static Result<YamlNode> Parse(const std::string& file, std::string_view text);

  bool is_mapping() const;

  // These fail for a node of another kind, and call it `what`. A mapping's keys are text, and none
  // comes twice.
  Result<Entries> AsMapping(std::string_view what) const;
  Result<std::vector<YamlNode>> AsList(std::string_view what) const;
  Result<std::string> AsText(std::string_view what) const;
  Result<bool> AsBool(std::string_view what) const;

  // A key's text.
  std::string key() const;

  // A failure that begins with "FILE:LINE:COLUMN: ".
  Failure Refuse(const auto&... why) const { return Fail(kInvalidArgument, Place(), why...); }

 private:
  struct Document;

  YamlNode(std::shared_ptr<Document> document, int index)
      : document_(std::move(document)), index_(index) {}

  bool is_null() const;
  std::string Place() const;

  std::shared_ptr<Document> document_;
  int index_;
};

}  // namespace resident::server
