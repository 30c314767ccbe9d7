#pragma once

#include <string>

#include "common/error.h"
#include "server/model/source.h"

namespace resident::server {

Status CheckName(const std::string& name);

// The name for a source that is acquired without one, such as "model.safetensors-1f0e93a2c7d4". It
// depends on the path and the format alone.
std::string AutomaticName(const Source& source);

// The name of what clients load under `name` and `key`.
std::string KeyedName(const std::string& name, std::string_view key);

}  // namespace resident::server
