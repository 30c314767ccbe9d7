#pragma once

#include <string>

#include "common/error.h"
#include "server/model/source.h"

namespace resident::server {

// Fails with INVALID_ARGUMENT unless `name` is a valid dataset name.
Status CheckName(const std::string& name);

// Returns the name for a source that is acquired without one, such as
// "model.safetensors-1f0e93a2c7d4". The name depends only on the path and the format.
std::string AutomaticName(const Source& source);

// Returns the name of the dataset that clients load under `name` and `key`.
std::string KeyedName(const std::string& name, std::string_view key);

// As resident.v1.Dataset.model.
std::string ModelOf(const Sighting& sighting);

// What a KeyedName has kept of the name that it was made from.
std::string StemOf(const std::string& keyed_name);

}  // namespace resident::server
