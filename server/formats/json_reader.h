#pragma once

#include <string>

#include "server/formats/header.h"

namespace resident::server {

// Parses the JSON in a file into events. Building a tree would take longer than loading the tensors
// if there are many, and for a hostile file would take many times its size in memory.
class JsonReader {
 public:
  enum class Kind { kObject, kArray, kText, kCount, kNull, kOther };

  struct Value {
    Kind kind;
    std::string_view text;
    uint64_t count = 0;  // The value of a kCount, which is a non-negative integer.
  };

  virtual ~JsonReader() = default;

  Status Read(const File& file, uint64_t start, uint64_t end);

 protected:
  // `depth` is the number of enclosing objects and arrays.
  virtual Status OnKey(int depth, const std::string& key) = 0;
  virtual Status OnValue(int depth, const Value& value) = 0;
  virtual Status OnEnd(int /*depth*/) { return {}; }

 private:
  class SaxHandler;
};

}  // namespace resident::server
