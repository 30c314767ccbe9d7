// time_ways FILE cached|cold: loads the start of FILE onto the first GPU, at sizes up to the whole,
// with the strategy that the loader chooses and with each fixed strategy.
//
// It prints a line for each trial: bytes, strategy, seconds, and CPU seconds. The strategies take
// turns. A strategy that is far behind at a large size is left out from then on.
#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <random>

#include "server/device/gpu_device.h"
#include "server/loader/loader.h"
#include "server/sources/local.h"

namespace resident::server {
namespace {

struct Strategy {
  Strategy(const char* name, int threads, std::optional<Reading> reading)
      : name(name), loader(threads, reading) {}

  const char* name;
  Loader loader;
  double best = 0;  // The shortest time at the current size.
};

struct Setup {
  std::string path;
  bool cold;
  Device& gpu;
};

Result<double> Trial(const Setup& setup, const OpenedSource& source, Upload& upload,
                     Strategy& strategy) {
  if (setup.cold) {
    const Fd file(open(setup.path.c_str(), O_RDONLY | O_CLOEXEC));
    posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  }
  LoadState load;
  const std::clock_t cpu = std::clock();
  const auto start = std::chrono::steady_clock::now();
  RETURN_IF_ERROR(strategy.loader.Load(source, upload, load, {}));
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::printf("%lu %s %.9f %.6f\n", source.layout().size, strategy.name, time.count(),
              static_cast<double>(std::clock() - cpu) / CLOCKS_PER_SEC);
  return time.count();
}

Status Compare(const Setup& setup, uint64_t size,
               std::vector<std::unique_ptr<Strategy>>& strategies) {
  constexpr double kSecondsPerSize = 2;
  constexpr int kMaxRounds = 200;
  constexpr uint64_t kLarge = 64 << 20;
  constexpr double kFarBehind = 3;
  ASSIGN_OR_RETURN(FilePtr file, OpenLocalFile(setup.path));
  const OpenedSource source = OpenedSource::OfImage(std::move(file), size);
  ASSIGN_OR_RETURN(const auto memory, setup.gpu.Allocate(size, HandleKind::kCudaVmm));
  ASSIGN_OR_RETURN(const auto upload, memory->OpenUpload());
  std::minstd_rand random(size);
  double spent = 0;
  for (int round = 0; round < kMaxRounds && (spent < kSecondsPerSize || (!setup.cold && round < 5));
       ++round) {
    std::ranges::shuffle(strategies, random);
    for (const auto& strategy : strategies) {
      ASSIGN_OR_RETURN(const double seconds, Trial(setup, source, *upload, *strategy));
      strategy->best = round == 0 ? seconds : std::min(strategy->best, seconds);
      spent += seconds;
    }
  }
  const double best = (*std::ranges::min_element(strategies, {}, &Strategy::best))->best;
  std::erase_if(strategies, [&](const auto& strategy) {
    return size >= kLarge && strategy->best > kFarBehind * best &&
           strategy->name != std::string("chosen");
  });
  return {};
}

Status Sweep(const std::string& path, bool cold) {
  ASSIGN_OR_RETURN(const Devices devices, OpenGpusAndHost({UINT64_MAX, std::chrono::hours(1)}));
  const int threads = Loader::DefaultThreads();
  std::vector<std::unique_ptr<Strategy>> strategies;
  strategies.push_back(std::make_unique<Strategy>("chosen", threads, std::nullopt));
  strategies.push_back(std::make_unique<Strategy>("inline", 1, Reading::kCached));
  strategies.push_back(std::make_unique<Strategy>("pipelined", threads, Reading::kCached));
  strategies.push_back(std::make_unique<Strategy>("inline-direct", 1, Reading::kDirect));
  strategies.push_back(std::make_unique<Strategy>("pipelined-direct", threads, Reading::kDirect));
  const uint64_t largest = std::filesystem::file_size(path);
  for (uint64_t size = 4 << 10; size <= largest; size *= size < (1 << 20) ? 16 : 4) {
    RETURN_IF_ERROR(Compare({path, cold, *devices.all().front()}, size, strategies));
  }
  return {};
}

}  // namespace
}  // namespace resident::server

int main(int argc, char** argv) {
  const resident::Status status =
      argc == 3 ? resident::server::Sweep(argv[1], argv[2] == std::string("cold"))
                : Fail(resident::kInvalidArgument, "usage: time_ways FILE cached|cold");
  if (!status) std::fprintf(stderr, "time_ways: %s\n", status.error().message.c_str());
  return status ? 0 : 1;
}
