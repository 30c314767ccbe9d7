#pragma once

#include <string>
#include <string_view>

#include "common/error.h"

namespace resident::server {

// What follows "hf://": [datasets/|spaces/]OWNER/NAME[@REVISION][/PATH]. No part of it leads out of
// a directory that it is appended to.
struct HubAddress {
  static Result<HubAddress> Parse(std::string_view text);

  std::string kind = "models";
  std::string id;
  std::string revision = "main";
  std::string path;  // With no "/" at either end.
};

}  // namespace resident::server
