// Sums the rows of a float32 matrix in an npy file. Start several: they share one copy of it.
//
//   nvcc row_sums.cu -I resident/include -L resident/lib -lresident -o row_sums
//   LD_LIBRARY_PATH=resident/lib ./row_sums matrix.npy
#include <algorithm>
#include <cstdio>
#include <resident.hpp>
#include <string>

__global__ void RowSums(const float* matrix, int64_t rows, int64_t columns, float* sums) {
  const int64_t row = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (row >= rows) return;
  float sum = 0;
  for (int64_t column = 0; column < columns; ++column) sum += matrix[row * columns + column];
  sums[row] = sum;
}

void Check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: row_sums MATRIX.npy");

  // In place of reading the file, cudaMalloc and cudaMemcpy.
  const resident::Dataset dataset = resident::Client().Acquire(argv[1], {.device = "cuda"});
  const resident_tensor& matrix = dataset["data"];
  if (matrix.dtype != std::string("F32") || matrix.rank != 2 || matrix.strides[1] != 1) {
    throw std::runtime_error("expected a float32 matrix in C order");
  }
  const int64_t rows = matrix.shape[0];

  float* sums = nullptr;
  Check(cudaMalloc(&sums, rows * sizeof(float)));
  RowSums<<<(rows + 255) / 256, 256>>>(static_cast<const float*>(matrix.data), rows,
                                       matrix.shape[1], sums);
  Check(cudaGetLastError());

  float first[4];
  const int shown = std::min<int64_t>(rows, 4);
  Check(cudaMemcpy(first, sums, shown * sizeof(float), cudaMemcpyDeviceToHost));
  Check(cudaFree(sums));
  std::printf("%s on %s\n", dataset.info().name, dataset.info().device);
  for (int row = 0; row < shown; ++row) std::printf("row %d: %g\n", row, first[row]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "row_sums: %s\n", error.what());
  return 1;
}
