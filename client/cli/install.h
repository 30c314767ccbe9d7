#pragma once

#include <string>

#include "common/error.h"

namespace resident::cli {

// Copies the files that clients need from this program's bundle into `directory`. This delivers
// them to another container through a volume, because Resident's own image has no cp.
Status Install(const std::string& directory);

}  // namespace resident::cli
