// What a client says that it will write. It is held to the same limits as a file's header.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/error.h"
#include "server/model/layout.h"

namespace resident::server {

// Works out the tensors' sizes and offsets.
Result<Layout> LayoutFromClient(std::vector<Tensor> tensors);

Result<Metadata> MetadataFromClient(const std::map<std::string, std::string>& entries);

}  // namespace resident::server
