// Layouts and sightings as the catalog stores them, and as nodes send them to each other.
#pragma once

#include <string>

#include "server/model/layout.h"
#include "server/model/source.h"

namespace resident::server {

std::string EncodeLayout(const Layout& layout);
std::string EncodeSighting(const Sighting& sighting);

// The decoders throw if the bytes are not a valid record.
Layout DecodeLayout(const std::string& bytes);
Sighting DecodeSighting(const std::string& bytes);

}  // namespace resident::server
