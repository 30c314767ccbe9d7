// Validates the tensors and metadata that a client will write, by the rules for a file's header.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/error.h"
#include "server/model/layout.h"

namespace resident::server {

// Computes the tensors' sizes and offsets.
Result<Layout> LayoutFromClient(std::vector<Tensor> tensors);

Status CheckLabels(const std::map<std::string, std::string>& labels);

Result<Metadata> MetadataFromClient(const std::map<std::string, std::string>& entries);

}  // namespace resident::server
