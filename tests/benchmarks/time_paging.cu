// time_paging NAME FILE: workloads on a paged table of 512-byte rows, in each way that they can
// be written. It prints a line of JSON for each timing, with a hash of the result.
#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <resident_device.hpp>
#include <resident_streaming.hpp>

namespace {

using resident::PagedDataset;
using resident::device::Read;

constexpr int kRowSize = 512;
constexpr int kBatches = 24;
constexpr int kBatchRows = 2048;
constexpr int kBatchWords = kBatchRows * kRowSize / 4;
constexpr int kTrials = 3;

void Check(int result) {
  if (result != 0) throw std::runtime_error("CUDA error " + std::to_string(result));
}

template <typename T>
T* Allocate(size_t count, bool on_host = false) {
  T* memory = nullptr;
  Check(on_host ? cudaMallocHost(&memory, count * sizeof(T))
                : cudaMalloc(&memory, count * sizeof(T)));
  return memory;
}

__device__ uint32_t Churn(uint32_t value, int rounds) {
  for (int round = 0; round < rounds; ++round) value = (value ^ value >> 15) * 0x2C1B3C6D + 1;
  return value;
}

// Each batch depends on the one before, as a model's steps do.
__global__ void Compute(const uint32_t* rows, uint32_t* state, int rounds) {
  const int word = blockIdx.x * blockDim.x + threadIdx.x;
  state[word] = Churn(state[word] * 3 + rows[word], rounds);
}

// The library's gather, without the page table.
__global__ void PlainGather(const uint4* table, const int64_t* ids, uint4* to) {
  const uint64_t first = uint64_t{blockIdx.x} * 1024 + threadIdx.x;
  uint4 units[4];
  for (int i = 0; i < 4; ++i) units[i] = table[ids[first / 32 + i * 8] * 32 + first % 32];
  for (int i = 0; i < 4; ++i) to[first + i * 256] = units[i];
}

// A walker is a warp, and each lane has 16 bytes of its node's row. That row says where to go next.
__device__ uint64_t NextNode(const uint4& part, int step, uint64_t nodes) {
  return Churn(__shfl_sync(~0U, part.x, 0) + step * 4096 + blockIdx.x, 2) % nodes;
}

__device__ uint32_t Visit(uint32_t state, const uint4& part, int rounds) {
  return Churn(state * 3 + (part.x ^ part.y ^ part.z ^ part.w), rounds);
}

template <bool kAsynchronous>
__global__ void Walk(const __grid_constant__ resident_feed feed, int steps, int rounds,
                     uint32_t* states) {
  uint32_t state = 0;
  uint4 next;
  Read read(feed, (uint64_t{blockIdx.x} * 32 + threadIdx.x) * 16, 16, &next);
  for (int step = 0; step < steps; ++step) {
    read.Wait();
    const uint4 part = next;
    const uint64_t offset =
        NextNode(part, step, feed.size / kRowSize) * kRowSize + threadIdx.x * 16;
    if (kAsynchronous) read = Read(feed, offset, 16, &next);
    state = Visit(state, part, rounds);
    asm volatile("" : "+r"(state)::"memory");  // Keeps the work on its side of the read.
    if (!kAsynchronous) read = Read(feed, offset, 16, &next);
  }
  states[blockIdx.x * 32 + threadIdx.x] = state;
}

__global__ void WalkOneStep(const uint4* rows, int step, int rounds, uint64_t node_count,
                            int64_t* nodes, uint32_t* states) {
  const int lane = blockIdx.x * 32 + threadIdx.x;
  const uint64_t node = NextNode(rows[lane], step, node_count);
  if (threadIdx.x == 0) nodes[blockIdx.x] = node;
  states[lane] = Visit(states[lane], rows[lane], rounds);
}

class Bench {
 public:
  Bench(std::string name, const char* path) : name_(std::move(name)), path_(path) {
    const int file = open(path, O_RDONLY);
    const off_t size = lseek(file, 0, SEEK_END);
    file_ = static_cast<char*>(mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0));
    row_count_ = size / kRowSize;
    std::mt19937_64 random(1);
    for (int64_t& id : ids_) id = random() % row_count_;
    Check(cudaMemcpy(gpu_ids_, ids_.data(), ids_.size() * 8, cudaMemcpyHostToDevice));
    UseMultiprocessors(1);
  }

  // That share of them, through a green context.
  void UseMultiprocessors(int divisor) {
    CUdevResource all{}, part{};
    CUdevResourceDesc description = nullptr;
    CUgreenCtx context = nullptr;
    unsigned groups = 1;
    Check(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    multiprocessors_ = all.sm.smCount;
    if (divisor == 1) {
      for (cudaStream_t* made : {&stream_, &second_})
        Check(cuStreamCreate(made, CU_STREAM_NON_BLOCKING));
      return;
    }
    Check(cuDevSmResourceSplitByCount(&part, &groups, &all, nullptr, 0,
                                      all.sm.smCount / divisor / 8 * 8));
    Check(cuDevResourceGenerateDesc(&description, &part, 1));
    Check(cuGreenCtxCreate(&context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    for (cudaStream_t* made : {&stream_, &second_}) {
      Check(cuGreenCtxStreamCreate(made, context, CU_STREAM_NON_BLOCKING, 0));
    }
    multiprocessors_ = part.sm.smCount;
  }

  // The rounds with which computing a batch takes as long as reading one.
  int BalanceBatches() {
    const double reading = Time([&](const PagedDataset& table) { Batches(table, 0, false); });
    const double computing = Time([&](const PagedDataset&) {
      for (int batch = 0; batch < kBatches; ++batch) ComputeOn(rows_, 10'000);
    });
    return 10'000 * reading / computing;
  }

  void TimeBatches(const std::string& label, int rounds) {
    Compare(label, kBatches * kBatchRows,
            {{"blocking", [&](const auto& table) { Batches(table, rounds, false); }},
             {"asynchronous", [&](const auto& table) { Batches(table, rounds, true); }},
             {"second stream", [&](const auto& table) { BatchesOnTwoStreams(table, rounds); }},
             {"host-driven", [&](const auto&) { BatchesFromTheHost(rounds); }}});
  }

  // The rows are in the quarter that is cached.
  void TimeHits() {
    constexpr int kRows = 1 << 20;
    constexpr int kRepeats = 100;
    const resident::Dataset whole = resident::Client().Acquire(path_, {.dtype = "U32"});
    std::vector<int64_t> ids(kRows);
    std::mt19937_64 random(2);
    for (int64_t& id : ids) id = random() % (row_count_ / 4);
    auto* const gpu_ids = Allocate<int64_t>(kRows);
    auto* const rows = Allocate<uint4>(kRows * 32);
    Check(cudaMemcpy(gpu_ids, ids.data(), kRows * 8, cudaMemcpyHostToDevice));
    const auto repeated = [&](const Way& gather) {
      return [&, gather](const PagedDataset& table) {
        for (int i = 0; i < kRepeats; ++i) gather(table);
        ComputeOn(reinterpret_cast<uint32_t*>(rows), 0);
      };
    };
    const auto* const plain = static_cast<const uint4*>(whole.info().data);
    Compare("Hits", kRows * kRepeats,
            {{"plain", repeated([&](const auto&) {
                PlainGather<<<kRows / 32, 256, 0, stream_>>>(plain, gpu_ids, rows);
              })},
             {"paged", repeated([&](const auto& table) {
                table.Gather("data", gpu_ids, kRows, rows, stream_);
              })}});
  }

  int BalanceWalk(int walkers) {
    const double reading =
        Time([&](const PagedDataset& table) { Walks<false>(table, walkers, 0); });
    const double computing = Time([&](const PagedDataset&) {
      Compute<<<walkers, 32, 0, stream_>>>(rows_, state_, 1000 * StepsOf(walkers));
    });
    return 1000 * reading / computing;
  }

  void TimeWalk(int walkers, int rounds) {
    Compare("Walk, " + std::to_string(walkers) + " walkers", walkers * StepsOf(walkers),
            {{"blocking", [&](const auto& table) { Walks<false>(table, walkers, rounds); }},
             {"asynchronous", [&](const auto& table) { Walks<true>(table, walkers, rounds); }},
             {"host-driven", [&](const auto&) { WalksFromTheHost(walkers, rounds); }}});
  }

 private:
  using Way = std::function<void(const PagedDataset&)>;

  static int StepsOf(int walkers) { return std::min(3000, 32768 / walkers); }

  // Each run has a fresh cache that holds the table's first quarter.
  double Time(const Way& way) {
    resident_client* client = nullptr;
    resident::internal::Check(resident_connect(nullptr, &client));
    resident::internal::Check(resident_evict(client, name_.c_str(), nullptr));
    resident_disconnect(&client);
    const PagedDataset table(resident::Client(), name_);
    for (uint64_t page = 0; page < row_count_ / 128 / 4; page += kBatchRows) {
      for (int i = 0; i < kBatchRows; ++i) nodes_[i] = (page + i) * 128;
      table.Gather("data", nodes_, kBatchRows, rows_, stream_);
      Check(cudaStreamSynchronize(stream_));
    }
    Check(cudaMemsetAsync(state_, 0, kBatchWords * 4, stream_));
    Check(cudaStreamSynchronize(stream_));

    const auto start = std::chrono::steady_clock::now();
    way(table);
    Check(cudaStreamSynchronize(stream_));
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    Check(cudaGetLastError());
    table.Check();
    return time.count();
  }

  void Compare(const std::string& label, int rows,
               const std::vector<std::pair<const char*, Way>>& ways) {
    std::vector<uint32_t> state(kBatchWords);
    for (int trial = 0; trial < kTrials; ++trial) {
      for (const auto& [name, way] : ways) {
        const double seconds = Time(way);
        Check(cudaMemcpy(state.data(), state_, kBatchWords * 4, cudaMemcpyDeviceToHost));
        const auto fold = [](uint32_t hash, uint32_t word) { return hash * 31 + word; };
        std::printf(R"({"workload": "%s", "SMs": %d, "way": "%s", "rate": %f, "result": %u})"
                    "\n",
                    label.c_str(), multiprocessors_, name, rows / seconds,
                    std::accumulate(state.begin(), state.end(), 0U, fold));
        std::fflush(stdout);
      }
    }
  }

  void ComputeOn(const uint32_t* rows, int rounds) {
    Compute<<<kBatchWords / 256, 256, 0, stream_>>>(rows, state_, rounds);
  }

  // Even the blocking gather has all of a batch's reads in flight at once.
  void Batches(const PagedDataset& table, int rounds, bool ahead) {
    for (int batch = 0; batch < kBatches; ++batch) {
      const int64_t* ids = gpu_ids_ + batch * kBatchRows;
      table.Gather("data", ids, kBatchRows, rows_, stream_);
      if (ahead && batch + 1 < kBatches)
        table.Prefetch("data", ids + kBatchRows, kBatchRows, stream_);
      ComputeOn(rows_, rounds);
    }
  }

  void BatchesOnTwoStreams(const PagedDataset& table, int rounds) {
    cudaEvent_t gathered = nullptr, computed[2] = {};
    for (cudaEvent_t* event : {&gathered, &computed[0], &computed[1]}) {
      Check(cudaEventCreateWithFlags(event, cudaEventDisableTiming));
    }
    for (int batch = 0; batch < kBatches; ++batch) {
      uint32_t* rows = rows_ + batch % 2 * kBatchWords;
      Check(cudaStreamWaitEvent(second_, computed[batch % 2]));
      table.Gather("data", gpu_ids_ + batch * kBatchRows, kBatchRows, rows, second_);
      Check(cudaEventRecord(gathered, second_));
      Check(cudaStreamWaitEvent(stream_, gathered));
      ComputeOn(rows, rounds);
      Check(cudaEventRecord(computed[batch % 2], stream_));
    }
  }

  void CopyFromTheHost(const int64_t* ids, int count, char* staging) {
    for (int i = 0; i < count; ++i)
      memcpy(staging + i * kRowSize, file_ + ids[i] * kRowSize, kRowSize);
    Check(cudaMemcpyAsync(rows_, staging, count * kRowSize, cudaMemcpyHostToDevice, stream_));
  }

  void BatchesFromTheHost(int rounds) {
    for (int batch = 0; batch < kBatches; ++batch) {
      CopyFromTheHost(&ids_[batch * kBatchRows], kBatchRows, staging_ + batch * kBatchWords * 4);
      ComputeOn(rows_, rounds);
    }
  }

  template <bool kAsynchronous>
  void Walks(const PagedDataset& table, int walkers, int rounds) {
    Walk<kAsynchronous>
        <<<walkers, 32, 0, stream_>>>(table.feed(), StepsOf(walkers), rounds, state_);
  }

  void WalksFromTheHost(int walkers, int rounds) {
    std::iota(nodes_, nodes_ + walkers, 0);
    for (int step = 0; step < StepsOf(walkers); ++step) {
      CopyFromTheHost(nodes_, walkers, staging_);
      WalkOneStep<<<walkers, 32, 0, stream_>>>(reinterpret_cast<uint4*>(rows_), step, rounds,
                                               row_count_, nodes_, state_);
      Check(cudaStreamSynchronize(stream_));
    }
  }

  const std::string name_;
  const std::string path_;
  const char* file_;
  uint64_t row_count_;
  int multiprocessors_ = 0;
  cudaStream_t stream_ = nullptr;
  cudaStream_t second_ = nullptr;
  std::vector<int64_t> ids_ = std::vector<int64_t>(kBatches * kBatchRows);
  int64_t* const gpu_ids_ = Allocate<int64_t>(ids_.size());
  uint32_t* const rows_ = Allocate<uint32_t>(2 * kBatchWords);
  uint32_t* const state_ = Allocate<uint32_t>(kBatchWords);
  int64_t* const nodes_ = Allocate<int64_t>(kBatchRows, /*on_host=*/true);
  char* const staging_ = Allocate<char>(kBatches * kBatchWords * 4, /*on_host=*/true);
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: time_paging NAME FILE");
  Bench bench(argv[1], argv[2]);
  bench.TimeHits();
  const int balanced = bench.BalanceBatches();
  bench.TimeBatches("Batches", balanced);
  bench.TimeBatches("Batches, a quarter of the compute", balanced / 4);
  bench.TimeBatches("Batches, four times the compute", balanced * 4);
  std::map<int, int> walks = {{4, 0}, {32, 0}, {2048, 0}};
  for (auto& [walkers, rounds] : walks)
    bench.TimeWalk(walkers, rounds = bench.BalanceWalk(walkers));

  bench.UseMultiprocessors(2);
  bench.TimeBatches("Batches", balanced);
  for (const auto& [walkers, rounds] : walks) bench.TimeWalk(walkers, rounds);
} catch (const std::exception& error) {
  std::fprintf(stderr, "time_paging: %s\n", error.what());
  return 1;
}
