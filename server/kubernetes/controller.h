// `residentd --controller`, of which a cluster runs one. It turns Dataset objects into records,
// chooses their nodes, reports their status, and keeps every record's list of holders current. It
// is the only process that watches all Nodes and Pods. It keeps no state of its own.
#pragma once

#include "server/base/cancellation.h"
#include "server/config/configuration.h"

namespace resident::server::kubernetes {

// Runs until `stop` is cancelled. It follows the edits of the file's tenants.
Status RunController(const ConfigFile& file, const CancellationToken& stop);

}  // namespace resident::server::kubernetes
