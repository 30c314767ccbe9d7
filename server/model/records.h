// Layouts and sightings as the catalog stores them, and as nodes send them to each other.
#pragma once

#include <string>

#include "server/model/layout.h"
#include "server/model/registration.h"

namespace resident::server {

std::string EncodeLayout(const Layout& layout);
std::string EncodeSighting(const Sighting& sighting,
                           const std::set<StoredPlacement>& pinned_on = {});

// The decoders throw if the bytes are not a valid record.
Layout DecodeLayout(const std::string& bytes);
Sighting DecodeSighting(const std::string& bytes);
std::set<StoredPlacement> DecodePinnedOn(const std::string& sighting);

}  // namespace resident::server
