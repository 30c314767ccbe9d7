// time_acquire NAME FILE TRIALS DESCRIPTOR: how long it takes to have FILE's bytes on the GPU.
//
// It prints lines of a label and seconds. A kernel checks every pointer that was timed.
//   first      this process's first Acquire of NAME, with the connection
//   copy       cudaMalloc and cudaMemcpy from a pageable buffer that already holds the bytes
//   paired     an Acquire after each such copy, during which the server has been asleep
//   driver     after another such copy, the driver's own import and map of the replica's DESCRIPTOR
//   exchange   the same, but DESCRIPTOR is first fetched from a process that does nothing else
//   repeated   Acquires in a row
#include <cuda.h>
#include <dlfcn.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <optional>
#include <resident.hpp>
#include <vector>

namespace {

__global__ void Sum(const uint64_t* words, size_t count, unsigned long long* sum) {
  unsigned long long own = 0;
  const size_t threads = size_t{gridDim.x} * blockDim.x;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += threads) own += words[i];
  atomicAdd(sum, own);
}

void Check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

// Calls a function of the driver, which the runtime has loaded by then.
#define DRIVER(function, ...)                                                                      \
  do {                                                                                             \
    static const auto call =                                                                       \
        reinterpret_cast<decltype(&function)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), #function)); \
    if (call(__VA_ARGS__) != CUDA_SUCCESS) throw std::runtime_error(#function " failed");          \
  } while (false)

void* ImportAndMap(intptr_t descriptor, size_t size) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READ};
  CUmemGenericAllocationHandle allocation = 0;
  CUdeviceptr start = 0;
  DRIVER(cuMemImportFromShareableHandle, &allocation, reinterpret_cast<void*>(descriptor),
         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  DRIVER(cuMemAddressReserve, &start, size, 0, 0, 0);
  DRIVER(cuMemMap, start, size, 0, allocation, 0);
  DRIVER(cuMemSetAccess, start, size, &access, 1);
  DRIVER(cuMemRelease, allocation);
  return reinterpret_cast<void*>(start);
}

void Unmap(void* start, size_t size) {
  DRIVER(cuMemUnmap, reinterpret_cast<CUdeviceptr>(start), size);
  DRIVER(cuMemAddressFree, reinterpret_cast<CUdeviceptr>(start), size);
}

// A message of one byte that carries a descriptor.
struct Message {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
  msghdr header{nullptr, 0, &data, 1, control, sizeof control, 0};

  int& descriptor() { return *reinterpret_cast<int*>(CMSG_DATA(CMSG_FIRSTHDR(&header))); }
};

// Starts the least that a server could be, and returns the socket on which it sends `descriptor`.
int StartBareServer(int descriptor) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) throw std::runtime_error("no socket");
  if (fork() != 0) return ends[0];
  close(ends[0]);
  Message reply;
  *CMSG_FIRSTHDR(&reply.header) = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  reply.descriptor() = descriptor;
  while (read(ends[1], &reply.byte, 1) == 1) sendmsg(ends[1], &reply.header, 0);
  _exit(0);
}

int FetchDescriptor(int server) {
  Message reply;
  if (write(server, &reply.byte, 1) != 1) throw std::runtime_error("the bare server has gone");
  while (recvmsg(server, &reply.header, MSG_DONTWAIT) < 0) sched_yield();
  return reply.descriptor();
}

template <typename Step>
void Time(const char* label, const Step& step) {
  const auto start = std::chrono::steady_clock::now();
  step();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::printf("%s %.9f\n", label, seconds.count());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) throw std::runtime_error("usage: time_acquire NAME FILE TRIALS DESCRIPTOR");
  const int descriptor = std::stoi(argv[4]);
  const int bare_server = StartBareServer(descriptor);
  std::ifstream file(argv[2], std::ios::binary | std::ios::ate);
  const size_t size = file.tellg();
  std::vector<uint64_t> words(size / sizeof(uint64_t));
  file.seekg(0).read(reinterpret_cast<char*>(words.data()), size);
  const uint64_t expected = std::accumulate(words.begin(), words.end(), uint64_t{0});

  unsigned long long* sum = nullptr;
  Check(cudaMalloc(&sum, sizeof *sum));
  const auto verify = [&](const void* data) {
    unsigned long long found = 0;
    Check(cudaMemset(sum, 0, sizeof found));
    Sum<<<1024, 256>>>(static_cast<const uint64_t*>(data), words.size(), sum);
    Check(cudaMemcpy(&found, sum, sizeof found, cudaMemcpyDeviceToHost));
    if (found != expected) throw std::runtime_error("wrong bytes");
  };

  std::optional<resident::Client> client;
  const auto acquire = [&](const char* label) {
    std::optional<resident::Dataset> dataset;
    Time(label, [&] {
      if (!client) client.emplace();
      dataset = client->Acquire(argv[1]);
    });
    verify((*dataset)["data"].data);
    dataset.reset();
    Check(cudaGetLastError());
  };

  const auto upload = [&] {
    void* copy = nullptr;
    Time("copy", [&] {
      Check(cudaMalloc(&copy, size));
      Check(cudaMemcpy(copy, words.data(), size, cudaMemcpyHostToDevice));
      Check(cudaDeviceSynchronize());
    });
    verify(copy);
    Check(cudaFree(copy));
  };

  acquire("first");
  const int trials = std::stoi(argv[3]);
  for (int trial = 0; trial < trials; ++trial) {
    upload();
    acquire("paired");
    upload();
    void* mapped = nullptr;
    Time("driver", [&] { mapped = ImportAndMap(descriptor, size); });
    verify(mapped);
    Unmap(mapped, size);
    upload();
    int fetched = -1;
    Time("exchange", [&] { mapped = ImportAndMap(fetched = FetchDescriptor(bare_server), size); });
    verify(mapped);
    Unmap(mapped, size);
    close(fetched);
  }
  for (int trial = 0; trial < 10 * trials; ++trial) acquire("repeated");
} catch (const std::exception& error) {
  std::fprintf(stderr, "time_acquire: %s\n", error.what());
  return 1;
}
