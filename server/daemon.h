// Running in the background, and under a service manager.
#pragma once

#include <string>

#include "common/error.h"
#include "common/fd.h"

namespace resident::server {

// Forks, and returns only in the child. The child has its own session, "/" as its directory, and no
// inherited descriptor but standard error. The parent exits with 0 when the child passes the
// returned pipe to FinishDetaching, or with 1 if the child dies first. No thread may have started.
Result<Fd> ForkDaemon();

// Appends standard error to the file `log` from now on, and lets the parent exit.
Status FinishDetaching(Fd parent, const std::string& log);

// Tells systemd that the server is ready, as sd_notify(3) does, if $NOTIFY_SOCKET is set.
void NotifyServiceManager();

}  // namespace resident::server
