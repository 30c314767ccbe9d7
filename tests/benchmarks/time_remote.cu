// time_remote calls | upload BYTES: times CUDA calls in a program that knows nothing of Resident.
// It prints each name with its seconds. After an upload it holds the memory until its input ends.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

extern "C" __global__ void copy(char* to, const char* from, size_t size) {
  for (size_t i = threadIdx.x; i < size; i += blockDim.x) to[i] = from[i];
}

namespace {

void Check(cudaError_t result) {
  if (result == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorName(result));
  std::exit(1);
}

template <typename Function>
double Seconds(Function function) {
  const auto start = std::chrono::steady_clock::now();
  function();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Each of 31 trials makes `count` calls on an idle device.
template <typename Function>
void PrintMedian(const char* name, int count, Function function) {
  std::vector<double> trials;
  for (int trial = 0; trial < 31; ++trial) {
    trials.push_back(Seconds([&] {
                       for (int i = 0; i < count; ++i) function();
                     }) /
                     count);
    Check(cudaDeviceSynchronize());
  }
  std::sort(trials.begin(), trials.end());
  std::printf("%s %g\n", name, trials[trials.size() / 2]);
}

void TimeCalls() {
  char* memory = nullptr;
  char byte = 0;
  constexpr size_t kLogits = 512 << 10;
  char* pinned = nullptr;
  Check(cudaMalloc(&memory, kLogits));
  Check(cudaMallocHost(&pinned, kLogits));
  PrintMedian("launch", 500, [&] { copy<<<1, 1>>>(memory, memory, 0); });
  Check(cudaGetLastError());
  PrintMedian("empty", 20, [] { Check(cudaDeviceSynchronize()); });
  PrintMedian("both", 20, [&] {
    copy<<<1, 1>>>(memory, memory, 0);
    Check(cudaStreamSynchronize(nullptr));
  });
  PrintMedian("up", 20, [&] { Check(cudaMemcpy(memory, &byte, 1, cudaMemcpyHostToDevice)); });
  PrintMedian("down", 20, [&] { Check(cudaMemcpy(&byte, memory, 1, cudaMemcpyDeviceToHost)); });
  PrintMedian("logits", 5, [&] { Check(cudaMemcpy(pinned, memory, kLogits, cudaMemcpyDefault)); });
}

void TimeUpload(size_t size) {
  std::vector<uint64_t> words(size / 8);
  for (size_t i = 0; i < words.size(); ++i) words[i] = i * 0x9E3779B97F4A7C15;
  uint64_t* memory = nullptr;
  Check(cudaFree(nullptr));
  const double seconds = Seconds([&] {
    Check(cudaMalloc(&memory, size));
    Check(cudaMemcpy(memory, words.data(), size, cudaMemcpyHostToDevice));
    Check(cudaDeviceSynchronize());
  });
  std::vector<uint64_t> back(words.size());
  Check(cudaMemcpy(back.data(), memory, size, cudaMemcpyDeviceToHost));
  Check(back == words ? cudaSuccess : cudaErrorUnknown);
  std::printf("upload %g\n", seconds);
  std::fflush(stdout);
  std::getchar();
}

}  // namespace

int main(int argc, char** argv) { argc > 2 ? TimeUpload(std::stoull(argv[2])) : TimeCalls(); }
