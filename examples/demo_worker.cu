// One of demo.py's workers: demo_worker private|shared gpu|host FILE WORKER
//
// It starts CUDA, and says "ready". On the next line of input it gets the file's bytes, multiplies
// them as a matrix by a vector of its own, and prints the seconds that getting them took and a
// checksum of the product. It keeps its memory until the input ends.
#include <chrono>
#include <fstream>
#include <iostream>
#include <optional>
#include <resident.hpp>
#include <string>

constexpr uint64_t kColumns = 4096;

// One element of the product, times its row's number from 1. The last row may be short.
__host__ __device__ uint64_t Term(const uint8_t* matrix, uint64_t size, uint64_t row, int worker) {
  uint64_t sum = 0;
  for (uint64_t column = 0; column < kColumns && row * kColumns + column < size; ++column) {
    sum += matrix[row * kColumns + column] * ((column + worker) % 251);
  }
  return sum * (row + 1);
}

__global__ void Terms(const uint8_t* matrix, uint64_t size, int worker, unsigned long long* sum) {
  atomicAdd(sum, Term(matrix, size, blockIdx.x * uint64_t{blockDim.x} + threadIdx.x, worker));
}

void Check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

// Computes on a GPU, or on the host.
class Processor {
 public:
  explicit Processor(bool gpu) : gpu_(gpu) {
    if (gpu_) Check(cudaMalloc(&sum_, sizeof *sum_));
  }

  // What a program does without Resident.
  const uint8_t* LoadPrivately(const std::string& path, uint64_t size) {
    host_.reset(new uint8_t[size]);
    if (!std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(host_.get()), size)) {
      throw std::runtime_error("cannot read " + path);
    }
    if (!gpu_) return host_.get();
    uint8_t* copy = nullptr;
    Check(cudaMalloc(&copy, size));
    Check(cudaMemcpy(copy, host_.get(), size, cudaMemcpyHostToDevice));
    return copy;
  }

  uint64_t Checksum(const uint8_t* matrix, uint64_t size, int worker) const {
    const uint64_t rows = (size + kColumns - 1) / kColumns;
    unsigned long long sum = 0;
    if (gpu_) {
      Check(cudaMemset(sum_, 0, sizeof sum));
      Terms<<<(rows + 255) / 256, 256>>>(matrix, size, worker, sum_);
      Check(cudaGetLastError());
      Check(cudaMemcpy(&sum, sum_, sizeof sum, cudaMemcpyDeviceToHost));
    } else {
      for (uint64_t row = 0; row < rows; ++row) sum += Term(matrix, size, row, worker);
    }
    return sum;
  }

 private:
  const bool gpu_;
  unsigned long long* sum_ = nullptr;
  std::unique_ptr<uint8_t[]> host_;
};

int main(int argc, char** argv) try {
  if (argc != 5) throw std::runtime_error("demo.py starts this program");
  const bool shared = argv[1] == std::string("shared");
  const bool gpu = argv[2] == std::string("gpu");
  const std::string path = argv[3];
  const uint64_t size = std::ifstream(path, std::ios::ate).tellg();
  Processor processor(gpu);
  std::string line;
  std::cout << "ready" << std::endl;
  std::getline(std::cin, line);

  const auto start = std::chrono::steady_clock::now();
  std::optional<resident::Dataset> dataset;
  if (shared) dataset = resident::Client().Acquire("demo", {.device = gpu ? "cuda" : "cpu"});
  const uint8_t* matrix = shared ? static_cast<const uint8_t*>((*dataset)["data"].data)
                                 : processor.LoadPrivately(path, size);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

  std::cout << seconds.count() << ' ' << processor.Checksum(matrix, size, std::stoi(argv[4]))
            << std::endl;
  std::getline(std::cin, line);
} catch (const std::exception& error) {
  std::cerr << "demo_worker: " << error.what() << '\n';
  return 1;
}
