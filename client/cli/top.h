#pragma once

#include "client/cli/server.h"

namespace resident::cli {

// Shows a live view of each device until the user quits. With `once`, or outside a terminal, it
// prints the view one time as plain text.
Status Top(Server& server, bool once);

}  // namespace resident::cli
