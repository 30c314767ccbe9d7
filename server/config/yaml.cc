#include "server/config/yaml.h"

#include <yaml.h>

#include <algorithm>
#include <map>
#include <span>

#include "absl/strings/ascii.h"
#include "common/owned.h"
#include "common/quantity.h"
#include "common/url.h"

namespace resident::server {
namespace {

constexpr int kMaxDepth = 16;

std::string PositionOf(const std::string& file, const yaml_mark_t& mark) {
  return Cat(Printable(file), ":", mark.line + 1, ":", mark.column + 1, ": ");
}

yaml_mark_t MarkAt(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  return {.line = static_cast<size_t>(std::ranges::count(before, '\n')),
          .column = before.size() - (before.rfind('\n') + 1)};
}

class Parser {
 public:
  Parser(const std::string& file, std::string_view text) : file_(file), text_(text) {
    yaml_parser_initialize(&parser_);
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text.data()),
                                 text.size());
  }
  Parser(const Parser&) = delete;
  ~Parser() { yaml_parser_delete(&parser_); }

  // Checks the nesting depth and the number of documents without building a tree, because libyaml
  // takes time that is quadratic in the depth.
  Status CheckStructure() {
    for (int depth = 0, documents = 0;;) {
      yaml_event_t event;
      if (!yaml_parser_parse(&parser_, &event)) return SyntaxError();
      const Owned<yaml_event_t*> owned(&event, yaml_event_delete);
      const yaml_event_type_t type = event.type;
      if (type == YAML_STREAM_END_EVENT) return {};
      if (type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT) ++depth;
      if (type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT) --depth;
      if (type == YAML_DOCUMENT_END_EVENT) ++documents;
      if (depth > kMaxDepth)
        return FailAt(event.start_mark, "nesting is limited to ", kMaxDepth, ".");
      if (depth > 0 && documents > 0) {
        return FailAt(event.start_mark, R"(this is a second document. Remove the "---" above it.)");
      }
    }
  }

  Status Load(yaml_document_t& document) {
    return yaml_parser_load(&parser_, &document) ? Status() : SyntaxError();
  }

 private:
  Failure FailAt(const yaml_mark_t& mark, const auto&... why) const {
    return Fail(kInvalidArgument, PositionOf(file_, mark), why...);
  }

  Failure SyntaxError() const {
    const char* problem = parser_.problem ? parser_.problem : "out of memory";
    if (parser_.error == YAML_READER_ERROR) {  // This error has an offset instead of a mark.
      return FailAt(MarkAt(text_, parser_.problem_offset), problem,
                    ". Save the file as UTF-8 text.");
    }
    const std::string context =
        parser_.context ? Cat(" ", parser_.context, " from line ", parser_.context_mark.line + 1)
                        : "";
    const bool has_tabs = text_.contains("\n\t") || text_.contains("\n  \t");
    return FailAt(parser_.problem_mark, "this is not YAML: ", problem, context, ".",
                  has_tabs ? " Indent with spaces, not tabs." : "");
  }

  const std::string& file_;
  const std::string_view text_;
  yaml_parser_t parser_;
};

}  // namespace

struct YamlNode::Document {
  ~Document() { yaml_document_delete(&tree); }

  const yaml_node_t& at(int index) { return *yaml_document_get_node(&tree, index); }

  std::string file;
  yaml_document_t tree{};
};

Result<YamlNode> YamlNode::Parse(const std::string& file, std::string_view text) {
  // Text copied from a web page may have no-break spaces. YAML would read one as part of a key, and
  // report an error somewhere else.
  for (const char* before : {"\n", ":"}) {
    const size_t at = text.find(Cat(before, "\u00A0"));
    if (at == std::string_view::npos) continue;
    return Fail(kInvalidArgument, PositionOf(file, MarkAt(text, at + 1)),
                "this is a no-break space. Type an ordinary one.");
  }
  RETURN_IF_ERROR(Parser(file, text).CheckStructure());
  const auto document = std::make_shared<Document>(file);
  RETURN_IF_ERROR(Parser(file, text).Load(document->tree));
  YamlNode root(document, 1);
  if (yaml_document_get_root_node(&document->tree) && !root.is_null()) return root;
  return Fail(kInvalidArgument, PositionOf(file, {}), "the file is empty.");
}

bool YamlNode::is_mapping() const { return document_->at(index_).type == YAML_MAPPING_NODE; }

Result<YamlNode::Entries> YamlNode::AsMapping(std::string_view what) const {
  if (is_null()) return Invalid(what, " has nothing under it. For none, write {} after it.");
  if (!is_mapping()) return Invalid(what, R"( must be lines of "key: value", with no dashes.)");
  const auto& pairs = document_->at(index_).data.mapping.pairs;
  Entries entries;
  std::map<std::string, size_t> lines;
  for (const yaml_node_pair_t& pair : std::span(pairs.start, pairs.top)) {
    const YamlNode key(document_, pair.key);
    ASSIGN_OR_RETURN(const std::string text, key.AsText("a key"));
    const auto [first, is_new] = lines.emplace(text, document_->at(pair.key).start_mark.line + 1);
    if (!is_new) return key.Invalid(Quote(text), " is already on line ", first->second, ".");
    entries.emplace_back(key, YamlNode(document_, pair.value));
  }
  return entries;
}

Result<std::vector<YamlNode>> YamlNode::AsList(std::string_view what) const {
  const yaml_node_t& node = document_->at(index_);
  if (node.type != YAML_SEQUENCE_NODE) return Invalid(what, " must be a list, such as [10, 20].");
  std::vector<YamlNode> items;
  for (const int item : std::span(node.data.sequence.items.start, node.data.sequence.items.top)) {
    items.push_back({document_, item});
  }
  return items;
}

Result<std::string> YamlNode::AsText(std::string_view what) const {
  if (is_null()) return Invalid(what, " has no value.");
  if (document_->at(index_).type != YAML_SCALAR_NODE) return Invalid(what, " must be one value.");
  return key();
}

Result<bool> YamlNode::AsBool(std::string_view what) const {
  ASSIGN_OR_RETURN(const std::string text, AsText(what));
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return Invalid(what, " must be true or false, not ", Quote(text), ".");
}

Result<uint64_t> YamlNode::AsSize(std::string_view what) const {
  ASSIGN_OR_RETURN(const std::string text, AsText(what));
  return WithPosition(ParseSize(text));
}

Result<std::string> YamlNode::AsPath(std::string_view what) const {
  ASSIGN_OR_RETURN(std::string path, AsPathOrUrl(what));
  if (path.starts_with('/')) return path;
  return Invalid(what, " must be a path, not a URL.");
}

Result<std::string> YamlNode::AsPathOrUrl(std::string_view what) const {
  ASSIGN_OR_RETURN(std::string text, AsText(what));
  if (text.empty() || std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) {
    return Invalid(Quote(WithoutSecrets(text)), " is not a path. Write it on one line.");
  }
  if (text.starts_with("~/") || text.starts_with('$')) {
    return Invalid(Quote(text), " is not expanded here. Write the full path.");
  }
  if (text.starts_with('/') || !SchemeOf(text).empty()) return text;
  return document_->file.substr(0, document_->file.rfind('/') + 1) + text;
}

std::string YamlNode::key() const {
  const auto& scalar = document_->at(index_).data.scalar;
  return {reinterpret_cast<const char*>(scalar.value), scalar.length};
}

bool YamlNode::is_null() const {
  const yaml_node_t& node = document_->at(index_);
  if (node.type != YAML_SCALAR_NODE || node.data.scalar.style != YAML_PLAIN_SCALAR_STYLE) {
    return false;
  }
  const std::string word = absl::AsciiStrToLower(key());
  return word.empty() || word == "~" || word == "null";
}

std::string YamlNode::Position() const {
  return PositionOf(document_->file, document_->at(index_).start_mark);
}

}  // namespace resident::server
