// time_ways FILE cached|cold: loads the start of FILE onto the first GPU, at sizes up to the whole,
// in the loader's chosen way and in each fixed one.
//
// It prints a line for each trial: bytes, way, seconds, and seconds of processor time. The ways
// take turns. One that is far behind at a large size is left out from then on.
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

struct Way {
  Way(const char* name, int threads, std::optional<Reading> reading)
      : name(name), loader(threads, reading) {}

  const char* name;
  Loader loader;
  double best = 0;  // At the present size.
};

struct Subject {
  std::string path;
  bool cold;
  Device& gpu;
};

Result<double> Trial(const Subject& subject, const OpenedSource& source, Upload& upload, Way& way) {
  if (subject.cold) {
    const Fd file(open(subject.path.c_str(), O_RDONLY | O_CLOEXEC));
    posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  }
  LoadState load;
  const std::clock_t cpu = std::clock();
  const auto start = std::chrono::steady_clock::now();
  RETURN_IF_ERROR(way.loader.Load(source, upload, load, {}));
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::printf("%lu %s %.9f %.6f\n", source.layout().size, way.name, time.count(),
              static_cast<double>(std::clock() - cpu) / CLOCKS_PER_SEC);
  return time.count();
}

Status Compare(const Subject& subject, uint64_t size, std::vector<std::unique_ptr<Way>>& ways) {
  constexpr double kSecondsASize = 2;
  constexpr int kMostRounds = 200;
  constexpr uint64_t kLarge = 64 << 20;
  constexpr double kFarBehind = 3;
  ASSIGN_OR_RETURN(FilePtr file, OpenLocalFile(subject.path));
  const OpenedSource source = OpenedSource::OfImage(std::move(file), size);
  ASSIGN_OR_RETURN(const auto memory, subject.gpu.Allocate(size, HandleKind::kCudaVmm));
  ASSIGN_OR_RETURN(const auto upload, memory->OpenUpload());
  std::minstd_rand random(size);
  double spent = 0;
  for (int round = 0;
       round < kMostRounds && (spent < kSecondsASize || (!subject.cold && round < 5)); ++round) {
    std::ranges::shuffle(ways, random);
    for (const auto& way : ways) {
      ASSIGN_OR_RETURN(const double seconds, Trial(subject, source, *upload, *way));
      way->best = round == 0 ? seconds : std::min(way->best, seconds);
      spent += seconds;
    }
  }
  const double best = (*std::ranges::min_element(ways, {}, &Way::best))->best;
  std::erase_if(ways, [&](const auto& way) {
    return size >= kLarge && way->best > kFarBehind * best && way->name != std::string("chosen");
  });
  return {};
}

Status Sweep(const std::string& path, bool cold) {
  ASSIGN_OR_RETURN(const auto gpus, OpenGpus({UINT64_MAX, std::chrono::hours(1)}));
  const int threads = Loader::DefaultThreads();
  std::vector<std::unique_ptr<Way>> ways;
  ways.push_back(std::make_unique<Way>("chosen", threads, std::nullopt));
  ways.push_back(std::make_unique<Way>("inline", 1, Reading::kCached));
  ways.push_back(std::make_unique<Way>("pipelined", threads, Reading::kCached));
  ways.push_back(std::make_unique<Way>("inline-direct", 1, Reading::kDirect));
  ways.push_back(std::make_unique<Way>("pipelined-direct", threads, Reading::kDirect));
  const uint64_t largest = std::filesystem::file_size(path);
  for (uint64_t size = 4 << 10; size <= largest; size *= size < (1 << 20) ? 16 : 4) {
    RETURN_IF_ERROR(Compare({path, cold, *gpus.front()}, size, ways));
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
