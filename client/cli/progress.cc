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

void Draw(const v1::Load& load) {
  const uint64_t filled = kBarWidth * load.loaded_bytes() / std::max<uint64_t>(load.size(), 1);
  std::cerr << Cat(kClearLine, "Loading [", std::string(filled, '#'),
                   std::string(kBarWidth - filled, '.'), "] ", ByteSize(load.loaded_bytes()),
                   " of ", ByteSize(load.size()));
}

}  // namespace

std::jthread ShowProgress(Server& server, const std::string& name) {
  if (!isatty(STDERR_FILENO)) return {};
  return std::jthread([&server, name](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    const auto stopped = [&] { return stop.stop_requested(); };
    while (!sleeper.wait_for(lock, stop, std::chrono::milliseconds(100), stopped)) {
      const v1::GetStatusResponse status = server.GetStatus().value_or(v1::GetStatusResponse());
      const auto load = std::ranges::find(status.loads(), name, &v1::Load::name);
      if (load != status.loads().end()) Draw(*load);
    }
    std::cerr << kClearLine;
  });
}

}  // namespace resident::cli
