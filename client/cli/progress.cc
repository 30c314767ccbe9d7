#include "client/cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <iostream>
#include <mutex>

namespace resident::cli {
namespace {

constexpr uint64_t kBarWidth = 30;
constexpr const char* kClearLine = "\r\x1B[K";

}  // namespace

int DrawProgress(void* /*context*/, uint64_t loaded, uint64_t size) {
  if (size == 0 || !isatty(STDERR_FILENO)) return 0;
  const uint64_t filled = kBarWidth * std::min(loaded, size) / size;
  std::cerr << Cat(kClearLine, "Loading [", std::string(filled, '#'),
                   std::string(kBarWidth - filled, '.'), "] ", ByteSize(loaded), " of ",
                   ByteSize(size));
  return 0;
}

void ClearProgress() {
  if (isatty(STDERR_FILENO)) std::cerr << kClearLine;
}

std::jthread ShowProgress(Server& server, const std::string& name) {
  if (!isatty(STDERR_FILENO)) return {};
  return std::jthread([&server, name](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    const auto stopped = [&] { return stop.stop_requested(); };
    while (!sleeper.wait_for(lock, stop, std::chrono::milliseconds(100), stopped)) {
      const v1::GetStatusResponse status =
          server.CallIfRunning<v1::GetStatusResponse>("GetStatus", v1::GetStatusRequest())
              .value_or(v1::GetStatusResponse());
      const auto load = std::ranges::find(status.loads(), name, &v1::Load::name);
      if (load != status.loads().end()) DrawProgress(nullptr, load->loaded_bytes(), load->size());
    }
    ClearProgress();
  });
}

}  // namespace resident::cli
