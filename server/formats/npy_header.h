// The Python dictionary at the start of an npy file.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace resident::server {

struct NpyHeader {
  // Nothing if the text is not one.
  static std::optional<NpyHeader> Parse(std::string_view text);

  std::string type;  // Such as "<f4", or for a structured array the list of its fields.
  int64_t item_size = 0;
  bool has_objects = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

}  // namespace resident::server
