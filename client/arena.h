// The contract's messages on upb, which unlike libprotobuf can be linked in privately.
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

// A repeated field, from its generated getter.
template <typename Message, typename Element>
std::span<const Element> Repeated(const Element* (*get)(const Message*, size_t*),
                                  const Message* message) {
  size_t count = 0;
  const Element* elements = get(message, &count);
  return {elements, count};
}

// Owns messages and their strings. Like `new`, it throws std::bad_alloc. Not thread-safe.
class Arena {
 public:
  Arena() : arena_(NotNull(upb_Arena_New()), upb_Arena_Free) {}

  // The functions passed to these are a message's generated _new, _serialize and _parse.

  template <typename Message>
  Message* New(Message* (*create)(upb_Arena*)) {
    return NotNull(create(arena_.get()));
  }

  template <typename Message>
  std::string_view Serialize(char* (*serialize)(const Message*, upb_Arena*, size_t*),
                             const Message* message) {
    size_t size = 0;
    const char* bytes = NotNull(serialize(message, arena_.get(), &size));
    return {bytes, size};
  }

  template <typename Message>
  Result<const Message*> Parse(Message* (*parse)(const char*, size_t, upb_Arena*),
                               std::string_view bytes) {
    if (const Message* message = parse(bytes.data(), bytes.size(), arena_.get())) return message;
    return Fail(kSystemFailed, "the reply is not one that a Resident server gives");
  }

  // Calls a generated function that adds to a message, and returns what that does.
  template <typename Function, typename... Arguments>
  auto Add(Function add, Arguments... arguments) {
    return NotNull(add(arguments..., arena_.get()));
  }

  // A copy that lives as long as the arena, with a NUL after it.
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
