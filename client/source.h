#pragma once

#include <span>
#include <string_view>

#include "client/arena.h"

namespace resident::client {

// How a caller wants a source's files to be interpreted.
struct Interpretation {
  // `options` is a resident_register_options or a resident_acquire_options.
  static Interpretation Of(const auto& options) {
    return {options.format,
            options.dtype ? options.dtype : "",
            {options.shape, options.rank},
            options.offset};
  }

  bool describes_raw() const { return !dtype.empty() || !shape.empty() || offset != 0; }
  bool is_given() const { return format != 0 || describes_raw(); }

  int32_t format = 0;
  std::string_view dtype;
  std::span<const int64_t> shape;
  uint64_t offset = 0;
};

// Fails if `text` is empty or not UTF-8. `what` names the argument in the error message.
Status CheckText(std::string_view what, std::string_view text);

// Adds a hint to the error for a missing path that looks like a model's id on the Hub.
Error WithHubHint(std::string_view location, Error error);

// Builds the Source for a path or URL as the user typed it. A URL gets its Access from this
// process's environment.
Result<resident_v1_Source*> NewSource(Arena& arena, std::string_view location,
                                      const Interpretation& how);

}  // namespace resident::client
