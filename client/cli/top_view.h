// Lays out what `resident top` shows.
#pragma once

#include <ftxui/dom/elements.hpp>

#include "resident/v1/residency.pb.h"

namespace resident::cli {

// Returns one element for each line. The bars are `width` cells long.
ftxui::Elements TopLines(const v1::GetStatusResponse& status, const v1::ListDatasetsResponse& all,
                         int width);

}  // namespace resident::cli
