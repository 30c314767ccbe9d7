// Protobuf messages on upb, which unlike libprotobuf can be linked privately into the library.
#pragma once

#include <new>
#include <span>
#include <string_view>

#include "common/error.h"
#include "common/owned.h"
#include "resident/v1/handles.upb.h"    // IWYU pragma: export
#include "resident/v1/residency.upb.h"  // IWYU pragma: export
#include "resident/v1/streaming.upb.h"  // IWYU pragma: export

namespace resident::client {

inline std::string_view View(upb_StringView text) { return {text.data, text.size}; }

// Returns a repeated field, given its generated getter.
template <typename Message, typename Element>
std::span<const Element> Repeated(const Element* (*get)(const Message*, size_t*),
                                  const Message* message) {
  size_t count = 0;
  const Element* elements = get(message, &count);
  return {elements, count};
}

// Owns messages and their strings. Throws std::bad_alloc if memory runs out. Not thread-safe.
class Arena {
 public:
  Arena() : arena_(NotNull(upb_Arena_New()), upb_Arena_Free) {}

  // Creates a message. `create` is the message's generated _new function.

  template <typename Message>
  Message* New(Message* (*create)(upb_Arena*)) {
    return NotNull(create(arena_.get()));
  }

  // Serializes a message. `serialize` is the message's generated _serialize function.
  template <typename Message>
  std::string_view Serialize(char* (*serialize)(const Message*, upb_Arena*, size_t*),
                             const Message* message) {
    size_t size = 0;
    const char* bytes = NotNull(serialize(message, arena_.get(), &size));
    return {bytes, size};
  }

  // Parses a message. `parse` is the message's generated _parse function.
  template <typename Message>
  Result<const Message*> Parse(Message* (*parse)(const char*, size_t, upb_Arena*),
                               std::string_view bytes) {
    if (const Message* message = parse(bytes.data(), bytes.size(), arena_.get())) return message;
    return Fail(kSystemFailed, "the reply is not a valid Resident message");
  }

  // Calls a generated function that adds to a message, and returns its result.
  template <typename Function, typename... Arguments>
  auto Add(Function add, Arguments... arguments) {
    return NotNull(add(arguments..., arena_.get()));
  }

  // Returns a NUL-terminated copy of `text` that lives as long as the arena.
  upb_StringView Copy(std::string_view text);

 private:
  template <typename T>
  static T NotNull(T allocated) {
    if (!allocated) throw std::bad_alloc();
    return allocated;
  }

  Owned<upb_Arena*> arena_;
};

}  // namespace resident::client
