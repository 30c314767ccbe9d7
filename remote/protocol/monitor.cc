#include "remote/protocol/monitor.h"

#include <sched.h>

namespace resident::remote {

std::chrono::microseconds SpinTime() {
  static const bool has_spare_cores = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) >= 8;
  }();
  return std::chrono::milliseconds(has_spare_cores ? 10 : 0);
}

}  // namespace resident::remote
