#include "client/arena.h"

#include <utf8_range.h>

#include "common/text.h"

// upb calls this function, which conda-forge ships only in a shared library.
int utf8_range_IsValid(const char* data, size_t len) { return resident::IsUtf8({data, len}); }

namespace resident::client {

upb_StringView Arena::Copy(std::string_view text) {
  auto* copy = static_cast<char*>(NotNull(upb_Arena_Malloc(arena_.get(), text.size() + 1)));
  copy[text.copy(copy, text.size())] = '\0';
  return {copy, text.size()};
}

}  // namespace resident::client
