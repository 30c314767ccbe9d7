#pragma once

#include "common/driver.h"
#include "common/owned.h"

namespace resident::server {

// Creates a stream in the current context. Destroying it waits for its work, which after a failure
// may still be using memory that the caller is about to unmap.
Result<Owned<CUstream>> NewStream(const Driver& driver);

// Waits for a stream's work. It sleeps, whereas the driver's own wait spins.
Status AwaitStream(const Driver& driver, CUstream stream);

}  // namespace resident::server
