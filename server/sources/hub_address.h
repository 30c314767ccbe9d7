#pragma once

#include <string>
#include <string_view>

#include "common/error.h"

namespace resident::server {

// The text after "hf://": [datasets/|spaces/]OWNER/NAME[@REVISION][/PATH]. No field can escape from
// a directory that it is appended to.
struct HubAddress {
  static Result<HubAddress> Parse(std::string_view text);

  std::string kind = "models";
  std::string id;
  std::string revision = "main";
  std::string path;  // Has no "/" at either end.
};

}  // namespace resident::server
