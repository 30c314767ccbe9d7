#pragma once

#include <string>

#include "server/formats/header.h"

namespace resident::server {

// Goes through JSON in a file, and builds no tree. For many tensors that would take longer than
// their load, and for a hostile file many times its size in memory.
class JsonReader {
 public:
  enum class Kind { kObject, kArray, kText, kCount, kNull, kOther };

  struct Value {
    Kind kind;
    std::string_view text;
    uint64_t count = 0;  // A whole number that is not negative.
  };

  virtual ~JsonReader() = default;

  Status Read(const File& file, uint64_t start, uint64_t end);

 protected:
  // `depth` is how many objects and arrays are around it.
  virtual Status OnKey(int depth, const std::string& key) = 0;
  virtual Status OnValue(int depth, const Value& value) = 0;
  virtual Status OnEnd(int /*depth*/) { return {}; }

 private:
  class Events;
};

}  // namespace resident::server
